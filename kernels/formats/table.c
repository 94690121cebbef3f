#include "kernels/formats/table.h"

#include "kernels/formats/format.h"

#define DECLARE(name) extern const struct format name##_format;
FORMATS(DECLARE)

#define ADDRESS(name) &name##_format,
const struct format *const formats[] = {FORMATS(ADDRESS) NULL};

const struct format *format_of(bsk_dtype dtype) {
    const struct format *const *format = formats;
    while (*format && (*format)->dtype != dtype)
        format++;
    return *format;
}
