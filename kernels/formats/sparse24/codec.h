/*
 * A 2:4 tile: two strips of the kept elements, then their places (the sparsity metadata). It suits
 * any format that lies in strips.
 */
#pragma once

#include "kernels/formats/strips.h"

enum { SPARSE24_PLACES_AT = 2 * COARSE_STRIP * STRIP_ROW_BYTES };

FOLDABLE int sparse24_tile_bytes(bsk_dtype dtype) {
    return SPARSE24_PLACES_AT + COARSE_STRIP * k_tile_depth(dtype) / 8;
}

/* The elements must be 2:4. The output of either function must start as zeros. */
void sparse24_write(struct tile tile, const element *elements, uint8_t *to);
void sparse24_read(struct tile tile, const uint8_t *from, element *elements);

/*
 * Which nibble has the places of a row's `four`th set of four elements. A thread has a word for
 * each 64 elements of depth.
 */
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
