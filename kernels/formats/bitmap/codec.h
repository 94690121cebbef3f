/*
 * The bitmap form, for 16-bit weights whose zeros are scattered. A K tile has a header for each of
 * its two tiles, then its non-zeros, and then padding.
 *
 * A thread that gives a tile to the tensor cores has four elements of each segment, which is its
 * warp's 16 rows by 8 columns, and a bit for each that says if it is stored. The non-zeros lie by
 * tile, warp, segment, thread and bit. So a segment's seldom span more than shared memory's banks.
 */
#pragma once

#include "kernels/formats/strips.h"

enum {
    BITMAP_WARPS = COARSE_STRIP / CELL_ROWS,
    BITMAP_LANES = 32,
    BITMAP_SEGMENT_COLS = 8,
    BITMAP_SEGMENTS = K_TILE_COLS / BITMAP_SEGMENT_COLS,
    BITMAP_PADDING = 4 * sizeof(element), /* at least */
};

/* Bit s of each byte of a thread's word is for segment s, so that a dot product can count them. */
struct bitmap_header {
    uint32_t bits[BITMAP_WARPS * BITMAP_LANES];
    uint16_t starts[BITMAP_WARPS][BITMAP_SEGMENTS]; /* of the values, in bytes from this header */
};

/* The size of a K tile. It may be more than K_TILE_BYTES, which no K tile can have. */
HOST_DEVICE int bitmap_bytes(int values) {
    return (int)round_up(2 * (int)sizeof(struct bitmap_header) + 2 * values + BITMAP_PADDING,
                         K_TILE_UNIT);
}

/* A byte of 0 or 1 for each of a thread's elements of a segment. */
HOST_DEVICE uint32_t bitmap_four(uint32_t bits, int segment) {
    return bits >> segment & 0x01010101;
}

/* Where the `index`th of them lies in the segment, if its rows are K_TILE_COLS apart. */
HOST_DEVICE int bitmap_place(int lane, int index) {
    return (lane / 4 + index / 2 * 8) * K_TILE_COLS + lane % 4 * 2 + index % 2;
}

/*
 * Where a thread's values of a segment lie, if the warp has `before` others before them. A client
 * that maps the weight can change its headers, so this stays within the K tile, whose end is `room`
 * bytes from the header.
 */
HOST_DEVICE unsigned bitmap_values_at(unsigned start, unsigned before, int room) {
    unsigned at = (start & ~1U) + 2 * before;
    unsigned last = (unsigned)room - BITMAP_PADDING;
    return at < last ? at : last;
}

/* The eight elements from `col`, a multiple of 8, in one of the K tile's 128 rows. */
HOST_DEVICE void bitmap_read_eight(const uint8_t *k_tile, int bytes, int row, int col,
                                   element *to) {
    const struct bitmap_header *header = (const struct bitmap_header *)k_tile + row / COARSE_STRIP;
    int room = bytes - row / COARSE_STRIP * (int)sizeof *header;
    int warp = row % COARSE_STRIP / CELL_ROWS;
    int segment = col / BITMAP_SEGMENT_COLS;
    int first_bit = tile_is_second_row(row) * 16;
    const uint32_t *bits = &header->bits[warp * BITMAP_LANES];
    unsigned before = 0;
    for (int lane = 0; lane < row % 8 * 4; lane++)
        before += (unsigned)count_bits(bitmap_four(*bits++, segment));
    for (int pair = 0; pair < 4; pair++) {
        uint32_t mine = bitmap_four(bits[pair], segment);
        const element *value =
            (const element *)((const uint8_t *)header +
                              bitmap_values_at(header->starts[warp][segment], before, room)) +
            count_bits(mine % (1U << first_bit));
        to[2 * pair] = mine >> first_bit & 1 ? *value++ : 0;
        to[2 * pair + 1] = mine >> first_bit & 0x100 ? *value : 0;
        before += (unsigned)count_bits(mine);
    }
}

BEGIN_C_LINKAGE

/*
 * Writes the K blocks in the mask `k_blocks` as a K tile of `bytes`. False if their non-zeros do
 * not fit. `elements` are its 128 rows of 64.
 */
bool bitmap_write(const element *elements, unsigned k_blocks, int bytes, uint8_t *to);

/* Gives all 64 rows of the K tile's first or second tile. */
void bitmap_read_tile(const uint8_t *k_tile, int bytes, int tile, element *elements);

END_C_LINKAGE
