/*
 * The bitmap form, for 16-bit weights whose zeros are scattered. A K tile has a header, then its
 * non-zeros, and then padding.
 *
 * A thread that gives a K tile to the tensor cores has four elements of each segment, which is its
 * warp's 16 rows by 8 columns, and a bit for each that says if it is stored. The non-zeros lie by
 * warp, segment, thread and bit. So a segment's seldom span more than shared memory's banks.
 */
#pragma once

#include "kernels/formats/scattered_tile.h"

enum {
    BITMAP_LANES = 32,
    BITMAP_SEGMENT_COLS = 8,
    BITMAP_SEGMENTS = K_TILE_COLS / BITMAP_SEGMENT_COLS,
    BITMAP_PADDING = 4 * sizeof(element), /* at least */
};

/* Bit s of each byte of a thread's word is for segment s, so that a dot product can count them. */
struct bitmap_header {
    uint32_t bits[GROUP_CELLS * BITMAP_LANES];
    uint16_t starts[GROUP_CELLS][BITMAP_SEGMENTS]; /* of the values, in bytes from this header */
};

/* A byte of 0 or 1 for each of a thread's elements of a segment. */
HOST_DEVICE uint32_t bitmap_four(uint32_t bits, int segment) {
    return bits >> segment & 0x01010101;
}

/*
 * A thread's values of a segment, if the warp has `before` others before them. A client that maps
 * the weight can change its header, so they stay within the K tile.
 */
HOST_DEVICE const element *bitmap_values(const uint8_t *k_tile, int bytes, unsigned start,
                                         unsigned before) {
    return (const element *)(k_tile + min64((start & ~1U) + 2 * before, bytes - BITMAP_PADDING));
}

/* The eight elements from `col`, a multiple of 8, in one of the K tile's 128 rows. */
HOST_DEVICE void bitmap_read_eight(const uint8_t *k_tile, int bytes, int row, int col,
                                   element *to) {
    const struct bitmap_header *header = (const struct bitmap_header *)k_tile;
    int warp = row / CELL_ROWS;
    int segment = col / BITMAP_SEGMENT_COLS;
    int first_bit = tile_is_second_row(row) * 16;
    const uint32_t *bits = &header->bits[warp * BITMAP_LANES];
    unsigned before = 0;
    for (int lane = 0; lane < row % 8 * 4; lane++)
        before += (unsigned)count_bits(bitmap_four(*bits++, segment));
    for (int pair = 0; pair < 4; pair++) {
        uint32_t mine = bitmap_four(bits[pair], segment);
        const element *value = bitmap_values(k_tile, bytes, header->starts[warp][segment], before) +
                               count_bits(mine % (1U << first_bit));
        to[2 * pair] = mine >> first_bit & 1 ? *value++ : 0;
        to[2 * pair + 1] = mine >> first_bit & 0x100 ? *value : 0;
        before += (unsigned)count_bits(mine);
    }
}
