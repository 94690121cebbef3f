/* An NVFP4 tile: E2M1 codes, then an E4M3 scale for each 16 columns of a row. */
#pragma once

#include "kernels/formats/grouped/layout.h"

enum {
    NVFP4_BLOCK = 16, /* columns that share a scale */
    NVFP4_TILE_SCALES_AT = COARSE_STRIP * K_TILE_COLS / 2,
    NVFP4_TILE_BYTES = NVFP4_TILE_SCALES_AT + COARSE_STRIP * K_BLOCKS,
};

/*
 * A thread has a word for each K block. The two codes of its nth register are numbers n and n + 4
 * of that word, one in each half. From its highest bit down, a half is
 *
 *     s0 m3 s3 s1 e3 e3 s2 e0 e0 m0 e1 e1 m1 e2 e2 m2
 *
 * so a shift and a mask put the sign, exponent and mantissa of three codes where a BF16 has them.
 */
HOST_DEVICE int nvfp4_code_index(int row, int col) {
    return grouped_code_nibble(row, col, K_BLOCKS);
}

/* The bits of a half that hold its nth code. */
HOST_DEVICE uint32_t nvfp4_spread(unsigned code, int n) {
    return n == 3 ? (code & 1) << 14 | (code & 6) << 9 | (code & 8) << 10
                  : ((code & 7) | (code & 8) << 6) << (6 - 3 * n);
}

/* A half's nth code. */
HOST_DEVICE uint8_t nvfp4_gather(unsigned half, int n) {
    return (uint8_t)(n == 3 ? (half >> 14 & 1) | (half >> 9 & 6) | (half >> 10 & 8)
                            : (half >> (6 - 3 * n) & 7) | (half >> (12 - 3 * n) & 8));
}

/*
 * A scale is stored as five bits of exponent, counted from this one, and three of fraction. Unlike
 * an E4M3 it is never subnormal, so one multiply-add widens it. A negative scale flips the signs of
 * its codes, and a zero scale zeroes them.
 */
enum {
    NVFP4_LEAST_EXPONENT = -9,
    NVFP4_SCALE_SHIFT = 20, /* these two make it from an F32's bits */
    NVFP4_SCALE_BIAS = (127 + NVFP4_LEAST_EXPONENT) << 3,
};

HOST_DEVICE int nvfp4_scale_byte(int row, int col) {
    return NVFP4_TILE_SCALES_AT + (tile_thread(row) + col / NVFP4_BLOCK) * 2 +
           tile_is_second_row(row);
}

/* An element has its code in the low byte, and its block's E4M3 scale in the high one. */
HOST_DEVICE element nvfp4_element(uint8_t scale, unsigned code) {
    return (element)((unsigned)scale << 8 | (code & 15));
}

HOST_DEVICE void nvfp4_encode(const float *values, element *run) {
    float largest = 0;
    for (int i = 0; i < NVFP4_BLOCK; i++)
        largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    uint8_t scale = e2m1_scale_for(largest);
    for (int i = 0; i < NVFP4_BLOCK; i++)
        run[i] = nvfp4_element(scale, float_to_e2m1(values[i] / e4m3_to_float(scale)));
}

HOST_DEVICE bool nvfp4_read_run(const struct matrix *codes, const struct matrix *block_scales,
                                struct position first, int count, element *run) {
    const uint8_t *pairs =
        (const uint8_t *)matrix_at(codes, first.matrix, first.row, first.col / 2);
    uint8_t scale =
        *(const uint8_t *)matrix_at(block_scales, first.matrix, first.row, first.col / NVFP4_BLOCK);
    for (int i = 0; i < NVFP4_BLOCK; i += 2) {
        unsigned pair = i < count ? pairs[i / 2 * codes->col_stride] : 0;
        run[i] = nvfp4_element(scale, pair);
        run[i + 1] = nvfp4_element(scale, pair >> 4);
    }
    return !isnan(e4m3_to_float(scale));
}

/* Of the magnitude. */
HOST_DEVICE uint8_t nvfp4_stored_scale(float scale) {
    return (uint8_t)((float_bits(scale) >> NVFP4_SCALE_SHIFT) - NVFP4_SCALE_BIAS);
}

HOST_DEVICE float nvfp4_scale_value(uint32_t stored) {
    return bits_float((stored + NVFP4_SCALE_BIAS) << NVFP4_SCALE_SHIFT);
}

/* A run has four codes in a word of each of its row's four threads. */
HOST_DEVICE void nvfp4_write_codes(const element *run, bool negates, int row, int col,
                                   uint8_t *tile) {
    for (int thread = 0; thread < 4; thread++) {
        uint32_t word = 0;
        for (int i = 0; i < 4; i++) {
            unsigned code = run[2 * thread + i % 2 + i / 2 * 8] ^ (negates ? 8U : 0);
            word |= nvfp4_spread(code, i / 2 * 2 + tile_is_second_row(row)) << i % 2 * 16;
        }
        word_or(tile, nvfp4_code_index(row, col + 2 * thread) / 8, word);
    }
}

HOST_DEVICE void nvfp4_write_run(const element *run, int row, int col, uint8_t *tile) {
    float scale = e4m3_to_float((uint8_t)(run[0] >> 8));
    if (scale == 0)
        return;
    tile[nvfp4_scale_byte(row, col)] = nvfp4_stored_scale(scale);
    nvfp4_write_codes(run, scale < 0, row, col, tile);
}

/* Eight codes of a row are the nth of eight halves, for one n. */
HOST_DEVICE void nvfp4_decode_codes(const uint8_t *tile, int row, int col, uint8_t stored_scale,
                                    float *values) {
    int first = nvfp4_code_index(row, col);
    for (int i = 0; i < 8; i++) {
        uint16_t half;
        memcpy(&half, tile + (first + nvfp4_code_index(0, i)) / 4 * 2, sizeof half);
        values[i] = e2m1_to_float(nvfp4_gather(half, first % 4)) * nvfp4_scale_value(stored_scale);
    }
}

HOST_DEVICE void nvfp4_decode_eight(struct weight_type type, const uint8_t *tile, int row, int col,
                                    float *values) {
    (void)type;
    nvfp4_decode_codes(tile, row, col, tile[nvfp4_scale_byte(row, col)], values);
}

HOST_DEVICE struct codec nvfp4_codec(void) {
    return (struct codec){nvfp4_encode, nvfp4_read_run, nvfp4_write_run, {0}, nvfp4_decode_eight};
}
