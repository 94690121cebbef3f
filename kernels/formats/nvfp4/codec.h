/* An NVFP4 tile: E2M1 codes, then an E4M3 scale for each 16 columns of a row. */
#pragma once

#include "kernels/formats/strips.h"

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
    int word = (tile_thread(row) + col % 8 / 2) * K_BLOCKS + col / STRIP_COLS;
    return word * 8 + col % 2 * 4 + col / 8 % 2 * 2 + tile_is_second_row(row);
}

/*
 * A scale is stored as five bits of exponent, counted from this one, and three of fraction. Unlike
 * an E4M3 it is never subnormal, so one multiply-add widens it. A negative scale flips the signs of
 * its codes, and a zero scale zeroes them.
 */
enum { NVFP4_LEAST_EXPONENT = -9 };

HOST_DEVICE int nvfp4_scale_byte(int row, int col) {
    return NVFP4_TILE_SCALES_AT + (tile_thread(row) + col / NVFP4_BLOCK) * 2 +
           tile_is_second_row(row);
}
