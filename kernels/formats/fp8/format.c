/* FP8 weights: E4M3 codes, with a scale for each row and perhaps for each block. */
#include "kernels/formats/format.h"
#include "kernels/formats/fp8/codec.h"

static void decode(const element *from, int count, float *values) {
    element_values(values, from, BSK_E4M3, count);
}

const struct format fp8_format = {
    .dtype = BSK_E4M3,
    .capability = "weight.fp8",
    .x_dtypes = DTYPE(BSK_E4M3),
    .takes_bsr = true,
    .takes_2_4 = true,
    .largest_code = E4M3_LARGEST,
    .block_scales = {DTYPE(BSK_F32), SCALE_BLOCK, SCALE_BLOCK},
    .codec = fp8_codec,
    .decode = decode,
};
