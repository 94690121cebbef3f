/* F16 and BF16 weights. They have no scales, and nothing is quantised to them. */
#include "kernels/formats/format.h"
#include "kernels/formats/half/codec.h"

static void decode_f16(const element *from, int count, float *values) {
    element_values(values, from, BSK_F16, count);
}

const struct format f16_format = {
    .dtype = BSK_F16,
    .x_dtypes = DTYPE(BSK_F16),
    .takes_bsr = true,
    .takes_2_4 = true,
    .codec = f16_codec,
    .decode = decode_f16,
};

static void decode_bf16(const element *from, int count, float *values) {
    element_values(values, from, BSK_BF16, count);
}

const struct format bf16_format = {
    .dtype = BSK_BF16,
    .x_dtypes = DTYPE(BSK_BF16),
    .takes_bsr = true,
    .takes_2_4 = true,
    .codec = bf16_codec,
    .decode = decode_bf16,
};
