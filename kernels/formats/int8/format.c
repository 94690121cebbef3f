/* INT8 weights: symmetric codes, with a scale for each row. */
#include "kernels/formats/format.h"
#include "kernels/formats/int8/codec.h"

static void decode(const element *from, int count, float *values) {
    element_values(values, from, BSK_I8, count);
}

const struct format int8_format = {
    .dtype = BSK_I8,
    .capability = "weight.int8",
    .x_dtypes = DTYPE(BSK_I8),
    .takes_bsr = true,
    .takes_2_4 = true,
    .max_depth = (1 << 17) - 1, /* so that no sum overflows 32 bits */
    .largest_code = I8_LARGEST,
    .codec = int8_codec,
    .decode = decode,
};
