/* Quantises to INT4, and writes and reads its tiles. */
#pragma once

#include "kernels/formats/grouped/codec.h"
#include "kernels/formats/sparse24/codec.h"

enum { INT4_ZERO_POINT = 8, INT4_LARGEST_CODE = 15 };

/* Without a zero point the value furthest from zero becomes -8, so that all 16 codes serve. */
HOST_DEVICE float int4_scale_for(struct extent group, bool zero_points) {
    if (zero_points)
        return grouped_scale_to_span(group, INT4_LARGEST_CODE);
    float scale = scale_rounded_up(extent_largest(group) / INT4_ZERO_POINT, GROUPED_SCALE_BITS);
    return group.above > group.below ? -scale : scale;
}

HOST_DEVICE element int4_encode(float value, int zero_point) {
    return grouped_encode_integer(value, zero_point, INT4_LARGEST_CODE);
}

/* A run, or what 2:4 keeps of one, has `k_blocks` codes in a word of each of four threads. */
HOST_DEVICE void int4_write_codes(const element *codes, int zero_point, int k_blocks, int row,
                                  int col, uint8_t *tile) {
    int first = grouped_code_nibble(row, col, k_blocks);
    for (int thread = 0; thread < 4; thread++) {
        uint32_t word = 0;
        for (int i = 0; i < k_blocks; i++) {
            int place = 2 * thread + i % 2 + i / 2 * 8;
            word |= ((uint32_t)(codes[place] + zero_point) & 15)
                    << grouped_code_nibble(0, place, k_blocks) % 8 * 4;
        }
        word_or(tile, first / 8 + thread * k_blocks, word << first % 8 * 4);
    }
}

HOST_DEVICE void int4_write_run(struct weight_type type, const element *run,
                                struct group_scale group, int row, int col, uint8_t *tile) {
    struct grouped_layout layout = grouped_layout_of(type);
    if (type.two_of_four) {
        element kept[QUANTISED_RUN / 2];
        uint16_t nibbles = sparse24_compress(run, BSK_I8, kept);
        int4_write_codes(kept, group.zero_point, K_BLOCKS / 2, row, col / 2, tile);
        memcpy(tile + layout.places_at + sparse24_nibble(BSK_INT4, row, col / 4) / 2, &nibbles,
               sizeof nibbles);
    } else {
        int4_write_codes(run, group.zero_point, K_BLOCKS, row, col, tile);
    }
    grouped_write_scale(layout, group, row, col, tile);
}

HOST_DEVICE void int4_decode_eight(struct weight_type type, const uint8_t *tile, int row, int col,
                                   float *values) {
    struct grouped_layout layout = grouped_layout_of(type);
    int zero_point = grouped_zero_point_at(layout, tile, row, col);
    float scale = grouped_scale_at(layout, tile, row, col);
    int k_blocks = type.two_of_four ? K_BLOCKS / 2 : K_BLOCKS;
    for (int i = 0; i < 8; i++) {
        int kept = type.two_of_four
                       ? sparse24_kept_col(tile + layout.places_at, BSK_INT4, row, col + i)
                       : col + i;
        int code =
            kept < 0 ? zero_point : (int)nibble_get(tile, grouped_code_nibble(row, kept, k_blocks));
        values[i] = (float)(code - zero_point) * scale;
    }
}

HOST_DEVICE struct codec int4_codec(void) {
    return (struct codec){NULL,
                          NULL,
                          NULL,
                          {4, INT4_ZERO_POINT, GROUPED_SCALE_EXPONENT, false, int4_scale_for,
                           grouped_round_scale, int4_encode, int4_write_run},
                          int4_decode_eight};
}
