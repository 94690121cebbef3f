/* A token of the FP8 cache: 512 E4M3 codes, an FP32 scale for each 128, then RoPE in BF16. */
#pragma once

#include "kernels/kv_cache/share.h"

enum {
    FP8_GROUP = 128,
    FP8_GROUPS = MLA_LATENT / FP8_GROUP,
    FP8_SCALES_AT = MLA_LATENT,
    FP8_ROPE_AT = FP8_SCALES_AT + 4 * FP8_GROUPS,
};

/*
 * The least power of two that fits a group into E4M3, and at least 2^-13, as FlashMLA and vLLM have
 * it. Some of their readers keep only a scale's exponent.
 */
HOST_DEVICE float fp8_cache_scale(float largest) {
    const uint32_t fraction = (1 << 23) - 1;
    float least = fmaxf(largest / 448, 1e-4F);
    return isnan(largest) ? largest : bits_float((float_bits(least) + fraction) & ~fraction);
}

HOST_DEVICE void write_fp8_share(char *token, const uint16_t *latent, const uint16_t *rope,
                                 bsk_dtype dtype, int share) {
    int group = share * MLA_SHARE / FP8_GROUP;
    float scale = fp8_cache_scale(largest_magnitude(latent + group * FP8_GROUP, FP8_GROUP, dtype));
    ((float *)(token + FP8_SCALES_AT))[group] = scale;
    for (int i = share * MLA_SHARE; i < (share + 1) * MLA_SHARE; i++)
        token[i] = (char)float_to_e4m3(half_to_float(latent[i], dtype) / scale);
    for (int i = 2 * share; i < 2 * share + 2; i++)
        ((uint16_t *)(token + FP8_ROPE_AT))[i] = float_to_bf16(half_to_float(rope[i], dtype));
}

static inline void read_fp8_token(const char *token, float *to) {
    const float *scales = (const float *)(token + FP8_SCALES_AT);
    for (int i = 0; i < MLA_LATENT; i++)
        to[i] = e4m3_to_float((uint8_t)token[i]) * scales[i / FP8_GROUP];
    for (int i = 0; i < MLA_ROPE; i++)
        to[MLA_LATENT + i] = bf16_to_float(((const uint16_t *)(token + FP8_ROPE_AT))[i]);
}
