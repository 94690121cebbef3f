/* INT4 weights: a scale, and perhaps a zero point, for each group of columns. */
#include "kernels/formats/format.h"
#include "kernels/formats/grouped/decode.h"
#include "kernels/formats/int4/codec.h"

const struct format int4_format = {
    .dtype = BSK_INT4,
    .capability = "weight.int4",
    .x_dtypes = DTYPES_HALF,
    .takes_bsr = true,
    .takes_2_4 = true,
    .block_scales = {DTYPES_FLOAT, 1},
    .group_sizes = {128, 64, 32, BSK_WHOLE_ROW},
    .takes_zero_points = true,
    .codec = int4_codec,
    .narrow = {DTYPE(BSK_U8), 2, grouped_tile_bytes, grouped_decode_integers},
};
