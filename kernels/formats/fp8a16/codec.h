/* Quantises to fp8a16, and reads it back. */
#pragma once

#include "kernels/formats/grouped/codec.h"

HOST_DEVICE float fp8a16_scale_for(struct extent group, bool zero_points) {
    (void)zero_points;
    return scale_rounded_up(extent_largest(group) / (float)E4M3_LARGEST, GROUPED_SCALE_BITS);
}

HOST_DEVICE element fp8a16_encode(float value, int zero_point) {
    (void)zero_point;
    return float_to_e4m3(value);
}

HOST_DEVICE void fp8a16_decode_eight(struct weight_type type, const uint8_t *tile, int row, int col,
                                     float *values) {
    float scale = grouped_scale_at(grouped_layout_of(type), tile, row, col);
    const uint8_t *codes = tile + grouped_code_byte(row, col);
    for (int i = 0; i < 8; i++)
        values[i] = e4m3_to_float(codes[grouped_code_byte(0, i)]) * scale;
}

HOST_DEVICE struct codec fp8a16_codec(void) {
    return (struct codec){NULL,
                          NULL,
                          NULL,
                          {8, 0, GROUPED_SCALE_EXPONENT, false, fp8a16_scale_for,
                           grouped_round_scale, fp8a16_encode, grouped_write_bytes},
                          fp8a16_decode_eight};
}
