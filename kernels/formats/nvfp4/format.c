/* NVFP4 weights. */
#include "kernels/formats/format.h"
#include "kernels/formats/nvfp4/codec.h"
#include "kernels/formats/nvfp4/decode.h"

#include <assert.h>

static_assert(+NVFP4_BLOCK == QUANTISED_RUN, "a run is quantised with one scale");

static int bytes_of_tile(struct weight_type type) {
    (void)type;
    return NVFP4_TILE_BYTES;
}

static void decode_tile(struct weight_type type, const uint8_t *from, struct decoded_tile to) {
    (void)type;
    nvfp4_decode_with(nvfp4_scale_byte, from, to);
}

const struct format nvfp4_format = {
    .dtype = BSK_NVFP4,
    .capability = "weight.nvfp4",
    .x_dtypes = DTYPES_HALF,
    .largest_code = E2M1_LARGEST * E4M3_LARGEST,
    .block_scales = {DTYPE(BSK_E4M3) | DTYPE(BSK_U8), 1, NVFP4_BLOCK},
    .codec = nvfp4_codec,
    .narrow = {DTYPE(BSK_U8), 2, bytes_of_tile, decode_tile},
};
