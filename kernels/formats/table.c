#include "kernels/formats/table.h"

#include "kernels/formats/format.h"

#define DECLARE(name) extern const struct format name##_format;
FORMATS(DECLARE)

#define ADDRESS(name) &name##_format,
const struct format *const formats[] = {FORMATS(ADDRESS) NULL};

int format_index(bsk_dtype dtype) {
    int index = 0;
    while (formats[index] && formats[index]->dtype != dtype)
        index++;
    return index;
}

const struct format *format_of(bsk_dtype dtype) {
    return formats[format_index(dtype)];
}
