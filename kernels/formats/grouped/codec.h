/* What INT4, int8a16 and fp8a16 share in choosing scales, and in writing and reading tiles. */
#pragma once

#include "kernels/formats/grouped/layout.h"

enum { GROUPED_SCALE_BITS = 8 }; /* of a scale that is chosen here, so that BF16 holds it too */

/* For integer codes with a zero point. The extent always has zero in it. */
HOST_DEVICE float grouped_scale_to_span(struct extent group, float largest_code) {
    return scale_rounded_up(group.above / largest_code + group.below / largest_code,
                            GROUPED_SCALE_BITS);
}

HOST_DEVICE float grouped_round_scale(float scale) {
    return f16_to_float(float_to_f16(scale));
}

/* Saturates. A NaN gives the least code. */
HOST_DEVICE element grouped_encode_integer(float value, int zero_point, int largest_code) {
    const float magic = 0x1.8p23F; /* adding it rounds to an integer, in the lowest bits */
    float least = (float)-zero_point;
    float largest = (float)(largest_code - zero_point);
    value = value > least ? value : least;
    return (uint8_t)float_bits((value < largest ? value : largest) + magic);
}

/* The first run of a set's columns writes the row's scale and zero point. */
HOST_DEVICE void grouped_write_scale(struct grouped_layout layout, struct group_scale group,
                                     int row, int col, uint8_t *tile) {
    if (col * (layout.sets ? layout.sets : 1) % K_TILE_COLS)
        return;
    int index = grouped_scale_index(layout.sets, row, col);
    if (layout.sets) {
        uint16_t scale = float_to_f16(group.scale);
        memcpy(tile + layout.scales_at + 2 * index, &scale, sizeof scale);
    }
    if (layout.zero_point_set_bytes) {
        int bit = index * layout.code_bits;
        word_or(tile + layout.zero_points_at, bit / 32, (uint32_t)group.zero_point << bit % 32);
    }
}

/* For 8-bit codes. */
HOST_DEVICE void grouped_write_bytes(struct weight_type type, const element *run,
                                     struct group_scale group, int row, int col, uint8_t *tile) {
    uint8_t *codes = tile + grouped_code_byte(row, col);
    for (int i = 0; i < QUANTISED_RUN; i++)
        codes[grouped_code_byte(0, i)] = (uint8_t)(run[i] + group.zero_point);
    grouped_write_scale(grouped_layout_of(type), group, row, col, tile);
}

/* Of the group that has this column, less its row's scale. */
HOST_DEVICE float grouped_scale_at(struct grouped_layout layout, const uint8_t *tile, int row,
                                   int col) {
    uint16_t stored;
    if (!layout.sets)
        return 1;
    memcpy(&stored, tile + layout.scales_at + 2 * grouped_scale_index(layout.sets, row, col),
           sizeof stored);
    return f16_to_float(stored);
}

HOST_DEVICE int grouped_zero_point_at(struct grouped_layout layout, const uint8_t *tile, int row,
                                      int col) {
    const uint8_t *zero_points = tile + layout.zero_points_at;
    int index = grouped_scale_index(layout.sets, row, col);
    if (!layout.zero_point_set_bytes)
        return 1 << (layout.code_bits - 1);
    return layout.code_bits == 4 ? (int)nibble_get(zero_points, index) : zero_points[index];
}
