#include "kernels/formats/sparse24/codec.h"

static unsigned nibble_get(const uint8_t *bytes, int index) {
    return (unsigned)bytes[index / 2] >> index % 2 * 4 & 15;
}

static void nibble_add(uint8_t *bytes, int index, unsigned value) {
    bytes[index / 2] |= (uint8_t)((value & 15) << index % 2 * 4);
}

/* The kept elements make the left half of a plain tile. */
static struct tile kept_tile(struct tile tile) {
    return (struct tile){{tile.type.dtype}, tile.rows, 3};
}

void sparse24_write(struct tile tile, const element *elements, uint8_t *to) {
    bsk_dtype dtype = tile.type.dtype;
    int depth = k_tile_depth(dtype);
    element kept[TILE_ELEMENTS];
    for (int row = 0; row < tile.rows; row++) {
        for (int col = 0; col < depth; col += 4) {
            const element *four = &elements[row * depth + col];
            unsigned places = sparse24_places(four, dtype);
            kept[row * depth + col / 2] = four[places % 4];
            kept[row * depth + col / 2 + 1] = four[places / 4];
            nibble_add(to + SPARSE24_PLACES_AT, sparse24_nibble(dtype, row, col / 4), places);
        }
    }
    strips_write(kept_tile(tile), kept, to);
}

void sparse24_read(struct tile tile, const uint8_t *from, element *elements) {
    bsk_dtype dtype = tile.type.dtype;
    int depth = k_tile_depth(dtype);
    element kept[TILE_ELEMENTS] = {0};
    strips_read(kept_tile(tile), from, kept);
    for (int row = 0; row < tile.rows; row++) {
        for (int col = 0; col < depth; col += 4) {
            element *four = &elements[row * depth + col];
            unsigned places =
                nibble_get(from + SPARSE24_PLACES_AT, sparse24_nibble(dtype, row, col / 4));
            four[places % 4] = kept[row * depth + col / 2];
            four[places / 4] = kept[row * depth + col / 2 + 1];
        }
    }
}
