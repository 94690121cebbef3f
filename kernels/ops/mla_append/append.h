/* Writes new tokens into MLA's cache, for host and device. */
#pragma once

#include "kernels/common/status.h"
#include "kernels/kv_cache/cache.h"
#include "kernels/ops/job.h"

struct mla_append {
    bsk_dtype dtype;
    int32_t batch, tokens;
    struct lines latent, rope, slots; /* by sequence and token */
    bool wide_slots;                  /* int64, not int32 */
    struct mla_cache cache;
};

BEGIN_C_LINKAGE

extern const struct kernel_set mla_append_kernels;
bool mla_append_launch(const struct gpu_context *context, const struct launch *launch,
                       struct kernel_status *status, struct error *error);

END_C_LINKAGE

HOST_DEVICE struct mla_slot mla_read_slot(const struct mla_append *append, int32_t index,
                                          struct fault *fault) {
    const char *at = lines_at(&append->slots, index / append->tokens, index % append->tokens, 0);
    int64_t number = append->wide_slots ? *(const volatile int64_t *)at : read_once(at);
    int32_t slots = append->cache.pages * append->cache.page_size;
    struct mla_slot slot = {-1, 0};
    if (number >= 0 && number < slots) {
        slot.page = (int32_t)number / append->cache.page_size;
        slot.place = (int32_t)number % append->cache.page_size;
    } else if (number != -1) {
        fault_report(fault, FAULT_SLOT, index, number, slots);
    }
    return slot;
}

/* ---- Writing a token, in 32 independent shares of 16 latent and 2 RoPE channels ---- */

enum { MLA_SHARES = 32, MLA_SHARE = MLA_LATENT / MLA_SHARES };

/* NaN if any of them is not finite, so that the damage shows in every later result. */
HOST_DEVICE float largest_magnitude(const uint16_t *values, int count, bsk_dtype dtype) {
    int largest = 0;
    for (int i = 0; i < count; i++)
        largest = (values[i] & 0x7FFF) > largest ? values[i] & 0x7FFF : largest;
    float magnitude = half_to_float((uint16_t)largest, dtype);
    return isfinite(magnitude) ? magnitude : NAN;
}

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

HOST_DEVICE void mla_write_share(const struct mla_append *append, int32_t index,
                                 struct mla_slot slot, int share) {
    int32_t sequence = index / append->tokens;
    const uint16_t *latent =
        (const uint16_t *)lines_at(&append->latent, sequence, index % append->tokens, 0);
    const uint16_t *rope =
        (const uint16_t *)lines_at(&append->rope, sequence, index % append->tokens, 0);
    char *token = lines_at(&append->cache.latent, slot.page, slot.place, 0);
    if (append->cache.format == MLA_FP8) {
        write_fp8_share(token, latent, rope, append->dtype, share);
    } else if (append->cache.format == MLA_NVFP4) {
        write_nvfp4_share(token, latent, rope, append->dtype, share);
    } else {
        uint16_t *token_rope = (uint16_t *)lines_at(&append->cache.rope, slot.page, slot.place, 0);
        for (int i = share; i < MLA_LATENT; i += MLA_SHARES)
            ((uint16_t *)token)[i] = latent[i];
        for (int i = share; i < MLA_ROPE; i += MLA_SHARES)
            token_rope[i] = rope[i];
    }
}
