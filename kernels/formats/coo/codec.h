/*
 * The coordinate form (COO), for 16-bit weights with very few non-zeros. A group is a list of
 * entries, sorted by row and then by column.
 *
 * A K block is 16 entries of one row of cells, wherever their columns are. The tensor cores take it
 * as a cell with one non-zero in each column, which adds up each row's products. A K tile is up to
 * 16 K blocks, so split-K divides a group by its entries, however they are spread over its rows.
 */
#pragma once

#include "kernels/formats/strips.h"

enum {
    COO_ENTRIES = STRIP_COLS, /* of a K block */
    COO_K_BLOCKS = 16,        /* of a K tile, at most. Their number is even */
    COO_COLUMN_BITS = 25,
    COO_NO_COLUMN = (1 << COO_COLUMN_BITS) - 1, /* padding has it, and its cell's last row */
};

struct __attribute__((aligned(32))) coo_k_block {
    uint32_t places[COO_ENTRIES];
    element values[COO_ENTRIES];
};

/* `row` counts from the start of the group. */
HOST_DEVICE uint32_t coo_place(int row, int32_t col) {
    return (uint32_t)row << COO_COLUMN_BITS | (uint32_t)col;
}

HOST_DEVICE int coo_row(uint32_t place) {
    return (int)(place >> COO_COLUMN_BITS);
}

/* A client that maps the weight can change an entry, so compare this with the depth before use. */
HOST_DEVICE int32_t coo_col(uint32_t place) {
    return (int32_t)(place & COO_NO_COLUMN);
}

struct coo_list {
    const struct coo_k_block *k_blocks;
    int32_t count;
};

/* The K blocks of some consecutive K tiles of one group. */
HOST_DEVICE struct coo_list coo_list_of(const struct layout *layout, int32_t first, int32_t count) {
    struct coo_list list = {NULL};
    if (count) {
        int last_bytes = sized_k_tile_bytes(layout->k_tiles[first + count - 1].strips);
        list.k_blocks =
            (const struct coo_k_block *)(layout->strips + k_tile_at(layout->k_tiles[first]));
        list.count = (count - 1) * COO_K_BLOCKS + last_bytes / (int)sizeof *list.k_blocks;
    }
    return list;
}

HOST_DEVICE uint32_t coo_place_at(struct coo_list list, uint32_t entry) {
    return list.k_blocks[entry / COO_ENTRIES].places[entry % COO_ENTRIES];
}

/* The eight elements from `col` on, in one of the group's rows. */
HOST_DEVICE void coo_read_eight(struct coo_list list, int row, int32_t col, element *to) {
    uint32_t end = (uint32_t)list.count * COO_ENTRIES;
    uint32_t entry = 0;
    for (uint32_t high = end; entry < high;) {
        uint32_t middle = entry + (high - entry) / 2;
        if (coo_place_at(list, middle) < coo_place(row, col))
            entry = middle + 1;
        else
            high = middle;
    }
    for (int i = 0; i < 8; i++) {
        bool is_stored = entry < end && coo_place_at(list, entry) == coo_place(row, col + i);
        to[i] = is_stored ? list.k_blocks[entry / COO_ENTRIES].values[entry % COO_ENTRIES] : 0;
        entry += is_stored;
    }
}
