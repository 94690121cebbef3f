/* A token is written in 32 independent shares, each of 16 latent and 2 RoPE channels. */
#pragma once

#include "kernels/kv_cache/cache.h"

enum { MLA_SHARES = 32, MLA_SHARE = MLA_LATENT / MLA_SHARES };

/* NaN if any of them is not finite, so that the damage shows in every later result. */
HOST_DEVICE float largest_magnitude(const uint16_t *values, int count, bsk_dtype dtype) {
    int largest = 0;
    for (int i = 0; i < count; i++)
        largest = (values[i] & 0x7FFF) > largest ? values[i] & 0x7FFF : largest;
    float magnitude = half_to_float((uint16_t)largest, dtype);
    return isfinite(magnitude) ? magnitude : NAN;
}
