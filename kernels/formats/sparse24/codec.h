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

/* The kept elements make the left half of a plain tile. */
HOST_DEVICE struct tile sparse24_kept_tile(struct tile tile) {
    return (struct tile){{tile.type.dtype}, tile.rows, 3};
}

/* `elements` must start as zeros. */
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

/* Which of its row's kept elements is the one in this column, or -1 if that is not kept. */
HOST_DEVICE int sparse24_kept_col(const uint8_t *nibbles, bsk_dtype dtype, int row, int col) {
    int places = (int)nibble_get(nibbles, sparse24_nibble(dtype, row, col / 4));
    return col % 4 == places % 4 ? col / 4 * 2 : col % 4 == places / 4 ? col / 4 * 2 + 1 : -1;
}

/* A row's eight elements from `col` on. */
HOST_DEVICE void sparse24_read_eight(struct tile tile, const uint8_t *from, int row, int col,
                                     element *to) {
    bsk_dtype dtype = tile.type.dtype;
    const uint8_t *four = from + strips_byte(sparse24_kept_tile(tile), row, col / 2);
    for (int i = 0; i < 8; i++) {
        int kept = sparse24_kept_col(from + SPARSE24_PLACES_AT, dtype, row, col + i);
        to[i] = kept < 0 ? 0 : element_load(four + kept % 4 * dtype_size(dtype), dtype);
    }
}

/* The places of the two largest of four elements, two bits each and the lower first. */
HOST_DEVICE unsigned sparse24_places(const element *four, bsk_dtype dtype) {
    unsigned low = 0;
    unsigned high = 1;
    unsigned low_rank = element_rank(four[0], dtype);
    unsigned high_rank = element_rank(four[1], dtype);
    for (unsigned i = 2; i < 4; i++) {
        unsigned rank = element_rank(four[i], dtype);
        bool drops_low = rank > low_rank && high_rank > low_rank;
        bool keeps = drops_low || rank > high_rank;
        low = drops_low ? high : low;
        low_rank = drops_low ? high_rank : low_rank;
        high = keeps ? i : high;
        high_rank = keeps ? rank : high_rank;
    }
    return low | high << 2;
}

/* Zeroes all but the two largest of each four elements. */
HOST_DEVICE void sparse24_prune(element *run, bsk_dtype dtype) {
    for (int first = 0; first < QUANTISED_RUN; first += 4) {
        unsigned places = sparse24_places(run + first, dtype);
        unsigned kept = 1U << places % 4 | 1U << places / 4;
        for (int i = 0; i < 4; i++)
            run[first + i] = kept >> i & 1 ? run[first + i] : 0;
    }
}

/* four[place], in a way that leaves the four in registers. */
HOST_DEVICE element sparse24_pick(const element *four, unsigned place) {
    uint64_t all = 0;
    for (int i = 0; i < 4; i++)
        all |= (uint64_t)four[i] << 16 * i;
    return (element)(all >> 16 * place);
}

/* Takes the two largest of each four elements. Gives their places: four neighbouring nibbles. */
HOST_DEVICE uint16_t sparse24_compress(const element *run, bsk_dtype dtype, element *kept) {
    uint16_t nibbles = 0;
    for (int first = 0; first < QUANTISED_RUN; first += 4) {
        unsigned places = sparse24_places(run + first, dtype);
        kept[first / 2] = sparse24_pick(run + first, places % 4);
        kept[first / 2 + 1] = sparse24_pick(run + first, places / 4);
        nibbles |= (uint16_t)(places << first);
    }
    return nibbles;
}

HOST_DEVICE void sparse24_write_run(struct tile tile, const element *run, int row, int col,
                                    uint8_t *to) {
    bsk_dtype dtype = tile.type.dtype;
    element kept[QUANTISED_RUN / 2];
    uint16_t nibbles = sparse24_compress(run, dtype, kept);
    store_eight(to + strips_byte(sparse24_kept_tile(tile), row, col / 2), kept, dtype);
    memcpy(to + SPARSE24_PLACES_AT + sparse24_nibble(dtype, row, col / 4) / 2, &nibbles,
           sizeof nibbles);
}
