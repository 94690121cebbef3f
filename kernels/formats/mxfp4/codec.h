/* An MXFP4 tile: E2M1 codes as NVFP4 has them, then a power of two for each 32 columns of a row. */
#pragma once

#include "kernels/formats/nvfp4/codec.h"

enum {
    MXFP4_BLOCK = 32, /* columns that share a scale */
    MXFP4_TILE_SCALES_AT = NVFP4_TILE_SCALES_AT,
    MXFP4_TILE_BYTES = MXFP4_TILE_SCALES_AT + COARSE_STRIP * K_TILE_COLS / MXFP4_BLOCK,
    MXFP4_SCALE_EXPONENT = 8, /* of a row's largest scale. The least is NVFP4_LEAST_EXPONENT */
};

/* A quad of threads has a word: its two rows' scales for the first block, then for the second. */
HOST_DEVICE int mxfp4_scale_byte(int row, int col) {
    return MXFP4_TILE_SCALES_AT + tile_thread(row) + col / MXFP4_BLOCK * 2 +
           tile_is_second_row(row);
}

/*
 * The least power of two that brings the block within 7. Saturating from there to 6 loses less than
 * a larger scale would. The OCP's rule goes on up to 8, and loses more.
 */
HOST_DEVICE float mxfp4_scale_for(struct extent block, bool zero_points) {
    (void)zero_points;
    return scale_rounded_up(extent_largest(block) / 7, 1);
}

HOST_DEVICE float mxfp4_round_scale(float scale) {
    const float least = 1.0F / (1 << -NVFP4_LEAST_EXPONENT);
    const float largest = 1 << MXFP4_SCALE_EXPONENT;
    return scale < least ? least : scale < largest ? scale : largest;
}

HOST_DEVICE element mxfp4_encode(float value, int zero_point) {
    (void)zero_point;
    return float_to_e2m1(value);
}

/* Codes whose scale is too small are rounded to the least scale. */
HOST_DEVICE void mxfp4_write_run(struct weight_type type, const element *run,
                                 struct group_scale block, int row, int col, uint8_t *tile) {
    float stored = mxfp4_round_scale(block.scale);
    element codes[QUANTISED_RUN];
    (void)type;
    for (int i = 0; i < QUANTISED_RUN; i++)
        codes[i] = run[i];
    if (block.scale < stored)
        for (int i = 0; i < QUANTISED_RUN; i++)
            codes[i] = float_to_e2m1(e2m1_to_float((uint8_t)run[i]) * (block.scale / stored));
    nvfp4_write_codes(codes, false, row, col, tile);
    if (col % MXFP4_BLOCK == 0)
        tile[mxfp4_scale_byte(row, col)] = nvfp4_stored_scale(stored);
}

HOST_DEVICE void mxfp4_decode_eight(struct weight_type type, const uint8_t *tile, int row, int col,
                                    float *values) {
    (void)type;
    nvfp4_decode_codes(tile, row, col, tile[mxfp4_scale_byte(row, col)], values);
}

HOST_DEVICE struct codec mxfp4_codec(void) {
    return (struct codec){NULL,
                          NULL,
                          NULL,
                          {4, 0, MXFP4_SCALE_EXPONENT, true, mxfp4_scale_for, mxfp4_round_scale,
                           mxfp4_encode, mxfp4_write_run},
                          mxfp4_decode_eight};
}
