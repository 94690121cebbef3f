/* INT8 weights: symmetric codes, with a scale for each row. */
#include "kernels/formats/format.h"

static void encode(const float *values, element *to) {
    for (int i = 0; i < QUANTISED_RUN; i++)
        to[i] = element_nearest(values[i], BSK_I8);
}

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
    .encode = encode,
    .decode = decode,
};
