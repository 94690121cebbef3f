/* FP8 weights for a 16-bit x. FP8's block scales are stored as groups of 128 columns. */
#include "kernels/formats/format.h"
#include "kernels/formats/fp8a16/codec.h"
#include "kernels/formats/grouped/decode.h"

const struct format fp8a16_format = {
    .dtype = BSK_E4M3_A16,
    .capability = "weight.fp8a16",
    .x_dtypes = DTYPES_HALF,
    .takes_bsr = true,
    .block_scales = {DTYPE(BSK_F32), SCALE_BLOCK, SCALE_BLOCK},
    .group_sizes = {BSK_WHOLE_ROW},
    .codec = fp8a16_codec,
    .narrow = {DTYPE(BSK_E4M3), 1, grouped_tile_bytes, grouped_decode_e4m3},
};
