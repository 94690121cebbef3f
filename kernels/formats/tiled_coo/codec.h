/*
 * The tiled coordinate form, for 16-bit weights with a few percent of non-zeros. A K tile has a
 * list of entries for each row of cells, whose cost in a kernel follows their number.
 *
 * An entry is 26 bits: a value, and then its place among the 16x64 elements. The lists follow one
 * another with no gaps, and a word of padding follows the last.
 */
#pragma once

#include "kernels/formats/scattered_tile.h"

enum {
    TILED_COO_PLACES = CELL_ROWS * K_TILE_COLS,
    TILED_COO_ENTRY_BITS = 26,
    TILED_COO_LANES = 32,                    /* which take consecutive entries, in one pass */
    TILED_COO_MOST_BYTES = K_TILE_BYTES / 2, /* a kernel needs the rest, to expand them in */
};

struct __attribute__((aligned(4))) tiled_coo_list {
    uint16_t first, end;
};

struct tiled_coo_header {
    struct tiled_coo_list lists[GROUP_CELLS];
};

/* Places are in the order of the tensor cores' registers: by K block, lane, register and half. */
HOST_DEVICE int tiled_coo_place(int row, int col) {
    return col / STRIP_COLS * 256 + (row % 8 * 4 + col % 8 / 2) * 8 + col / 8 % 2 * 4 +
           tile_is_second_row(row) * 2 + col % 2;
}

/* The most entries that a K tile of this size has. */
HOST_DEVICE int tiled_coo_entries(int bytes) {
    return (int)((unsigned)(bytes - (int)sizeof(struct tiled_coo_header) - 4) * 8 /
                 TILED_COO_ENTRY_BITS);
}

/* A client that maps the weight can change its header, so this stays within the K tile. */
HOST_DEVICE struct tiled_coo_list tiled_coo_list_of(const uint8_t *k_tile, int bytes,
                                                    unsigned cell_row) {
    struct tiled_coo_list list = ((const struct tiled_coo_header *)k_tile)->lists[cell_row];
    int most = tiled_coo_entries(bytes);
    list.end = list.end < most ? list.end : (uint16_t)most;
    return list;
}

/* The first of the two words that an entry may lie in. */
HOST_DEVICE const uint32_t *tiled_coo_words(const uint8_t *k_tile, unsigned index) {
    return (const uint32_t *)(k_tile + sizeof(struct tiled_coo_header)) +
           index * TILED_COO_ENTRY_BITS / 32;
}

/* It has the next entry's first bits above its own. */
HOST_DEVICE uint32_t tiled_coo_entry(const uint32_t *words, unsigned index) {
    return (uint32_t)(((uint64_t)words[1] << 32 | words[0]) >> index * TILED_COO_ENTRY_BITS % 32);
}

HOST_DEVICE unsigned tiled_coo_entry_place(uint32_t entry) {
    return (entry >> 16) % TILED_COO_PLACES;
}

/* The eight elements from `col`, a multiple of 8, in one of the K tile's 128 rows. */
HOST_DEVICE void tiled_coo_read_eight(const uint8_t *k_tile, int bytes, int row, int col,
                                      element *to) {
    struct tiled_coo_list list = tiled_coo_list_of(k_tile, bytes, (unsigned)row / CELL_ROWS);
    for (int i = 0; i < 8; i++)
        to[i] = 0;
    for (unsigned index = list.first; index < list.end; index++) {
        uint32_t entry = tiled_coo_entry(tiled_coo_words(k_tile, index), index);
        for (int i = 0; i < 8; i++)
            if ((int)tiled_coo_entry_place(entry) == tiled_coo_place(row, col + i))
                to[i] = (element)entry;
    }
}
