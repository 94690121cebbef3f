#include "kernels/formats/sparse24/codec.h"

void sparse24_read(struct tile tile, const uint8_t *from, element *elements) {
    bsk_dtype dtype = tile.type.dtype;
    int depth = k_tile_depth(dtype);
    element kept[TILE_ELEMENTS] = {0};
    strips_read(sparse24_kept_tile(tile), from, kept);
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
