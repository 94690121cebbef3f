/* INT8 weights for a 16-bit x, with groups and zero points as INT4 has them. */
#include "kernels/formats/format.h"
#include "kernels/formats/grouped/decode.h"
#include "kernels/formats/int8a16/codec.h"

const struct format int8a16_format = {
    .dtype = BSK_I8_A16,
    .capability = "weight.int8a16",
    .x_dtypes = DTYPES_HALF,
    .takes_bsr = true,
    .block_scales = {DTYPES_FLOAT, 1},
    .group_sizes = {BSK_WHOLE_ROW, 128, 64, 32},
    .takes_zero_points = true,
    .codec = int8a16_codec,
    .narrow = {DTYPE(BSK_U8) | DTYPE(BSK_I8), 1, grouped_tile_bytes, grouped_decode_integers},
};
