/*
 * A tile is one row of a step's strips (packed/layout.h), as a warpgroup's tensor cores take it.
 *
 * A 2:4 tile is two strips of the kept elements, then their places. An NVFP4 tile is its codes,
 * then their scales. Both have 64 rows, and what goes into registers lies in the order of the
 * threads.
 */
#pragma once

#include "kernels/formats/element.h"
#include "kernels/packed/layout.h"

enum {
    STRIP_ROW_BYTES = 2 * STRIP_COLS,
    TILE_ELEMENTS = COARSE_STRIP * 2 * STEP_COLS, /* at most */
    SPARSE24_PLACES_AT = 2 * COARSE_STRIP * STRIP_ROW_BYTES,
    NVFP4_TILE_SCALES_AT = COARSE_STRIP * STEP_COLS / 2,
    NVFP4_TILE_BYTES = NVFP4_TILE_SCALES_AT + COARSE_STRIP * STEP_SLICES,
};

/* For a format whose tiles are always whole. */
FOLDABLE int whole_tile_bytes(bsk_dtype dtype) {
    return dtype == BSK_NVFP4 ? NVFP4_TILE_BYTES
                              : SPARSE24_PLACES_AT + COARSE_STRIP * step_depth(dtype) / 8;
}

struct tile {
    struct format format;
    int rows;
    unsigned slices; /* a bit for each that is stored */
};

/* The first of these strips' tiles. */
static inline struct tile tile_of(struct format format, int strip_rows, uint64_t strips) {
    return (struct tile){format, strip_rows, (unsigned)(strips % (1U << STEP_SLICES))};
}

int tile_bytes(struct tile tile);
int step_bytes(struct format format, int strip_rows, uint64_t strips);

/* `elements` are the tile's rows, each of a whole step's depth. Those of a 2:4 tile must be 2:4. */
void tile_write(struct tile tile, const element *elements, uint8_t *to);
void tile_read(struct tile tile, const uint8_t *from, element *elements);

/* The first of the four threads that hold a row. Each holds two rows, eight apart. */
HOST_DEVICE int tile_thread(int row) {
    return row / 16 * 32 + row % 8 * 4;
}

HOST_DEVICE int tile_is_second_row(int row) {
    return row / 8 % 2;
}

/* Which nibble has the places of a row's `four`th four. A thread has a word for each 64 columns. */
HOST_DEVICE int sparse24_nibble(bsk_dtype dtype, int row, int four) {
    int second = tile_is_second_row(row);
    if (!dtype_is_8_bit(dtype))
        return (tile_thread(row) + four / 4) * 8 + 4 * second + four % 4;
    return ((tile_thread(row) + four / 8 % 2 * 2 + second) * 2 + four / 16) * 8 + four % 8;
}

/* The places of the two largest of four elements, two bits each and the lower first. */
HOST_DEVICE unsigned sparse24_places(const element *four, bsk_dtype dtype) {
    unsigned kept[2] = {0, 1};
    for (unsigned i = 2; i < 4; i++) {
        bool drop_first = element_rank(four[kept[0]], dtype) < element_rank(four[kept[1]], dtype);
        if (element_rank(four[i], dtype) > element_rank(four[kept[!drop_first]], dtype)) {
            kept[0] = kept[drop_first];
            kept[1] = i;
        }
    }
    return kept[0] | kept[1] << 2;
}

/*
 * A thread has a word for each slice. The two codes of its nth register are numbers n and n + 4 of
 * that word, one in each half. From its highest bit down, a half is
 *
 *     s0 m3 s3 s1 e3 e3 s2 e0 e0 m0 e1 e1 m1 e2 e2 m2
 *
 * so a shift and a mask put the sign, exponent and mantissa of three codes where a BF16 has them.
 */
HOST_DEVICE int nvfp4_code_index(int row, int col) {
    int word = (tile_thread(row) + col % 8 / 2) * STEP_SLICES + col / STRIP_COLS;
    return word * 8 + col % 2 * 4 + col / 8 % 2 * 2 + tile_is_second_row(row);
}

/*
 * A scale is stored as five bits of exponent, counted from this one, and three of fraction. Unlike
 * an E4M3 it is never subnormal, so it widens in one step. Its sign, or its zero, is in the codes.
 */
enum { NVFP4_LEAST_EXPONENT = -9 };

HOST_DEVICE int nvfp4_scale_byte(int row, int col) {
    return NVFP4_TILE_SCALES_AT + (tile_thread(row) + col / NVFP4_BLOCK) * 2 +
           tile_is_second_row(row);
}
