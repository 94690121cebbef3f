/* Plain tiles, whose elements lie in strips (layout.h), and what every kind of tile shares. */
#pragma once

#include "kernels/formats/codec.h"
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

/* A tile's values, less their row's scale, as a product with an x of this type uses them. */
struct decoded_tile {
    bsk_dtype x_dtype;
    int rows;      /* that are wanted */
    float *values; /* each row is a whole K tile deep */
    int stride;
};

/* The tile for the first row of strips in the mask `strips`. */
HOST_DEVICE struct tile tile_of(struct weight_type type, int strip_rows, uint64_t strips) {
    return (struct tile){type, strip_rows, (unsigned)(strips % (1U << K_BLOCKS))};
}

/* The bytes of a K tile's first `tiles` tiles. `whole_bytes` is 0 unless its tiles are whole. */
HOST_DEVICE int first_tiles_bytes(int whole_bytes, int strip_rows, uint64_t strips, int tiles) {
    if (whole_bytes)
        return tiles * whole_bytes;
    uint64_t theirs = tiles ? ~(uint64_t)0 >> (64 - tiles * K_BLOCKS) : 0;
    return count_bits(strips & theirs) * strip_rows * STRIP_ROW_BYTES;
}

/* `elements` are the tile's rows, each of a whole K tile's depth. */
void strips_read(struct tile tile, const uint8_t *from, element *elements);

/* Where a row's eight elements from `col` on lie in a tile. Their K block must be stored. */
HOST_DEVICE int strips_byte(struct tile tile, int row, int col) {
    unsigned column = (unsigned)col >> dtype_is_8_bit(tile.type.dtype);
    int strip = count_bits(tile.k_blocks & ((1U << column / STRIP_COLS) - 1));
    return strip * tile.rows * STRIP_ROW_BYTES + 2 * strip_index(row, (int)(column % STRIP_COLS));
}

HOST_DEVICE void strips_write_run(struct tile tile, const element *run, int row, int col,
                                  uint8_t *to) {
    to += strips_byte(tile, row, col);
    store_eight(to, run, tile.type.dtype);
    store_eight(to + 2 * strip_index(0, dtype_is_8_bit(tile.type.dtype) ? 4 : 8), run + 8,
                tile.type.dtype);
}

HOST_DEVICE unsigned nibble_get(const uint8_t *bytes, int index) {
    return (unsigned)bytes[(unsigned)index / 2] >> (unsigned)index % 2 * 4 & 15;
}

/* In a whole tile of 64 rows, what goes into registers lies in the order of the threads. */

/* The first of the four threads that hold a row. Each holds two rows, eight apart. */
HOST_DEVICE int tile_thread(int row) {
    return row / 16 * 32 + row % 8 * 4;
}

HOST_DEVICE int tile_is_second_row(int row) {
    return row / 8 % 2;
}
