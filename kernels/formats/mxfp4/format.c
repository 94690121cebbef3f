/* MXFP4 weights. */
#include "kernels/formats/format.h"
#include "kernels/formats/mxfp4/codec.h"
#include "kernels/formats/nvfp4/decode.h"

static int bytes_of_tile(struct weight_type type) {
    (void)type;
    return MXFP4_TILE_BYTES;
}

static void decode_tile(struct weight_type type, const uint8_t *from, struct decoded_tile to) {
    (void)type;
    nvfp4_decode_with(mxfp4_scale_byte, from, to);
}

const struct format mxfp4_format = {
    .dtype = BSK_MXFP4,
    .capability = "weight.mxfp4",
    .x_dtypes = DTYPES_HALF,
    .takes_bsr = true,
    .block_scales = {DTYPE(BSK_U8), 1},
    .group_sizes = {MXFP4_BLOCK},
    .codec = mxfp4_codec,
    .narrow = {DTYPE(BSK_U8), 2, bytes_of_tile, decode_tile},
};
