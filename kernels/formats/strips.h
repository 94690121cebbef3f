/* Plain tiles, whose elements lie in strips (layout.h), and what every kind of tile shares. */
#pragma once

#include "kernels/formats/element.h"
#include "kernels/formats/layout.h"

enum {
    STRIP_ROW_BYTES = 2 * STRIP_COLS,
    TILE_ELEMENTS = COARSE_STRIP * 2 * K_TILE_COLS, /* at most */
};

/* One row of a K tile's strips, as a warpgroup's tensor cores take it. */
struct tile {
    struct weight_type type;
    int rows;
    unsigned k_blocks; /* a bit for each K block that is stored */
};

/* The tile for the first row of strips in the mask `strips`. */
static inline struct tile tile_of(struct weight_type type, int strip_rows, uint64_t strips) {
    return (struct tile){type, strip_rows, (unsigned)(strips % (1U << K_BLOCKS))};
}

/* `elements` are the tile's rows, each of a whole K tile's depth. */
void strips_write(struct tile tile, const element *elements, uint8_t *to);
void strips_read(struct tile tile, const uint8_t *from, element *elements);

/* In a whole tile of 64 rows, what goes into registers lies in the order of the threads. */

/* The first of the four threads that hold a row. Each holds two rows, eight apart. */
HOST_DEVICE int tile_thread(int row) {
    return row / 16 * 32 + row % 8 * 4;
}

HOST_DEVICE int tile_is_second_row(int row) {
    return row / 8 % 2;
}
