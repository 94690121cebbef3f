/* Quantises to int8a16, and reads it back. Its codes are stored unsigned. */
#pragma once

#include "kernels/formats/grouped/codec.h"

enum { INT8A16_ZERO_POINT = 128 };

HOST_DEVICE float int8a16_scale_for(struct extent group, bool zero_points) {
    return zero_points
               ? grouped_scale_to_span(group, UINT8_MAX)
               : scale_rounded_up(extent_largest(group) / (float)I8_LARGEST, GROUPED_SCALE_BITS);
}

HOST_DEVICE element int8a16_encode(float value, int zero_point) {
    return grouped_encode_integer(value, zero_point, UINT8_MAX);
}

HOST_DEVICE void int8a16_decode_eight(struct weight_type type, const uint8_t *tile, int row,
                                      int col, float *values) {
    struct grouped_layout layout = grouped_layout_of(type);
    int zero_point = grouped_zero_point_at(layout, tile, row, col);
    float scale = grouped_scale_at(layout, tile, row, col);
    const uint8_t *codes = tile + grouped_code_byte(row, col);
    for (int i = 0; i < 8; i++)
        values[i] = (float)(codes[grouped_code_byte(0, i)] - zero_point) * scale;
}

HOST_DEVICE struct codec int8a16_codec(void) {
    return (struct codec){NULL,
                          NULL,
                          NULL,
                          {8, INT8A16_ZERO_POINT, GROUPED_SCALE_EXPONENT, false, int8a16_scale_for,
                           grouped_round_scale, int8a16_encode, grouped_write_bytes},
                          int8a16_decode_eight};
}
