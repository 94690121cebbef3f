/* A token of the NVFP4 cache: 512 E2M1 codes, RoPE in E4M3, then an E4M3 scale for each 16 codes.
 */
#pragma once

#include "kernels/kv_cache/share.h"

enum {
    NVFP4_GROUP = 16,
    NVFP4_ROPE_AT = MLA_LATENT / 2,
    NVFP4_SCALES_AT = NVFP4_ROPE_AT + MLA_ROPE,
};

HOST_DEVICE int nvfp4_scale_at(int block) {
    return NVFP4_SCALES_AT + 8 * (block & 3) + (block >> 2);
}

HOST_DEVICE void write_nvfp4_share(char *token, const uint16_t *latent, const uint16_t *rope,
                                   bsk_dtype dtype, int share) {
    uint8_t code =
        e2m1_scale_for(largest_magnitude(latent + share * NVFP4_GROUP, NVFP4_GROUP, dtype));
    float scale = e4m3_to_float(code);
    token[nvfp4_scale_at(share)] = (char)code;
    for (int i = share * NVFP4_GROUP; i < (share + 1) * NVFP4_GROUP; i += 2)
        token[i / 2] = (char)(float_to_e2m1(half_to_float(latent[i], dtype) / scale) |
                              float_to_e2m1(half_to_float(latent[i + 1], dtype) / scale) << 4);
    for (int i = 2 * share; i < 2 * share + 2; i++) {
        float value = half_to_float(rope[i], dtype);
        token[NVFP4_ROPE_AT + i] = (char)float_to_e4m3(isfinite(value) ? value : NAN);
    }
}

static inline void read_nvfp4_token(const char *token, float *to) {
    const uint8_t *codes = (const uint8_t *)token;
    for (int i = 0; i < MLA_LATENT; i++)
        to[i] = e2m1_to_float((uint8_t)(codes[i / 2] >> i % 2 * 4)) *
                e4m3_to_float(codes[nvfp4_scale_at(i / NVFP4_GROUP)]);
    for (int i = 0; i < MLA_ROPE; i++)
        to[MLA_LATENT + i] = e4m3_to_float(codes[NVFP4_ROPE_AT + i]);
}
