/*
 * The bitmap form, for 16-bit weights whose zeros are scattered. A K tile has a header for each of
 * its two tiles, then its non-zeros, and then padding.
 *
 * A thread that gives a tile to the tensor cores has eight elements of each K block, and a byte of
 * bits that says which are stored. The non-zeros lie by tile, warp, K block, thread and bit. So a
 * thread's values are neighbours, and a warp's lie in few banks of shared memory.
 */
#pragma once

#include "kernels/formats/strips.h"

enum {
    BITMAP_WARPS = COARSE_STRIP / CELL_ROWS,
    BITMAP_LANES = 32,
    BITMAP_PADDING = 8 * sizeof(element), /* at least */
};

struct bitmap_header {
    uint32_t bits[BITMAP_WARPS * BITMAP_LANES]; /* for each thread, a byte for each K block */
    uint16_t starts[BITMAP_WARPS][K_BLOCKS];    /* of the values, in bytes from this header */
};

/* The size of a K tile. It may be more than K_TILE_BYTES, which no K tile can have. */
HOST_DEVICE int bitmap_bytes(int values) {
    return (int)round_up(2 * (int)sizeof(struct bitmap_header) + 2 * values + BITMAP_PADDING,
                         K_TILE_UNIT);
}

/* A thread's `bit`th element of a K block, as a row of its cell and a column of the K block. */
HOST_DEVICE int bitmap_row(int lane, int bit) {
    return lane / 4 + bit / 2 % 2 * 8;
}

HOST_DEVICE int bitmap_col(int lane, int bit) {
    return lane % 4 * 2 + bit % 2 + bit / 4 * 8;
}

/*
 * Where a thread's values of a K block lie, if the warp has `before` others before them. A client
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
    int k_block = col / STRIP_COLS;
    int first_bit = col / 8 % 2 * 4 + tile_is_second_row(row) * 2;
    const uint32_t *bits = &header->bits[warp * BITMAP_LANES];
    unsigned before = 0;
    for (int lane = 0; lane < row % 8 * 4; lane++)
        before += (unsigned)count_bits(*bits++ >> 8 * k_block & 0xFF);
    for (int pair = 0; pair < 4; pair++) {
        unsigned mine = bits[pair] >> 8 * k_block & 0xFF;
        const element *value =
            (const element *)((const uint8_t *)header +
                              bitmap_values_at(header->starts[warp][k_block], before, room)) +
            count_bits(mine % (1U << first_bit));
        to[2 * pair] = mine >> first_bit & 1 ? *value++ : 0;
        to[2 * pair + 1] = mine >> first_bit & 2 ? *value : 0;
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
