/* The paged cache, for host and device: where a token lies, and how it is quantised. */
#pragma once

#include "kernels/common/scalar.h"
#include "kernels/kernels.h"

enum {
    /* FP8: 512 E4M3 codes, an FP32 scale for each 128, then RoPE in BF16. */
    FP8_GROUP = 128,
    FP8_GROUPS = MLA_LATENT / FP8_GROUP,
    FP8_SCALES_AT = MLA_LATENT,
    FP8_ROPE_AT = FP8_SCALES_AT + 4 * FP8_GROUPS,

    /* NVFP4: 512 E2M1 codes, RoPE in E4M3, then an E4M3 scale for each 16 codes. */

    NVFP4_ROPE_AT = MLA_LATENT / 2,
    NVFP4_SCALES_AT = NVFP4_ROPE_AT + MLA_ROPE,
};

HOST_DEVICE int nvfp4_scale_at(int block) {
    return NVFP4_SCALES_AT + 8 * (block & 3) + (block >> 2);
}

/* Of a token, at its place in the cache's `latent`. */
FOLDABLE int mla_latent_bytes(enum mla_format format) {
    return format == MLA_16BIT ? 2 * MLA_LATENT
           : format == MLA_FP8 ? MLA_FP8_BYTES
                               : MLA_NVFP4_BYTES;
}

HOST_DEVICE bool mla_page_exists(const struct mla_cache *cache, int32_t page) {
    return page >= 0 && page < cache->pages;
}

/* A token's place. A page of -1 means that it has none. */
struct mla_slot {
    int32_t page, place;
};

/* One store, so that two kernels' reports cannot mix. */
HOST_DEVICE void fault_report(struct fault *fault, enum fault_kind kind, int32_t where,
                              int64_t value, int32_t limit) {
    struct fault report = {kind, where, (int32_t)max64(INT32_MIN, min64(value, INT32_MAX)), limit};
    *fault = report;
}

/* An index in the client's memory is read just once, and a bad one is never used. */

HOST_DEVICE int32_t read_once(const char *at) {
#ifdef __CUDA_ARCH__
    int32_t
        value; /* after a volatile load, the compiler no longer trusts a warp to stay together */
    asm volatile("ld.global.cg.s32 %0, [%1];" : "=r"(value) : "l"(at));
    return value;
#else
    return *(const volatile int32_t *)at;
#endif
}

HOST_DEVICE int32_t mla_read_length(const struct mla_decode *decode, int32_t sequence,
                                    struct fault *fault) {
    int32_t length = read_once(lines_at(&decode->lengths, sequence, 0, 0));
    if (length >= 0 && length <= decode->longest)
        return length;
    fault_report(fault, FAULT_LENGTH, sequence, length, decode->longest);
    return 0;
}

/* An entry of the page table as it was read. A place of -1 means that none was. */
struct mla_entry {
    int32_t unchecked_page, place;
};

HOST_DEVICE struct mla_entry mla_fetch_entry(const struct mla_decode *decode, int32_t sequence,
                                             int32_t length, int32_t token) {
    struct mla_entry entry = {-1, -1};
    if (token < length) {
        int32_t index =
            (int32_t)((uint32_t)token * (uint64_t)decode->page_reciprocal >> MLA_RECIPROCAL_BITS);
        entry.unchecked_page = read_once(lines_at(&decode->page_table, sequence, index, 0));
        entry.place = token - index * decode->cache.page_size;
    }
    return entry;
}

/* A step of its own, so that a kernel can fetch an entry long before it waits for it. */
HOST_DEVICE struct mla_slot mla_check_entry(const struct mla_decode *decode, int32_t sequence,
                                            struct mla_entry entry, struct fault *fault) {
    struct mla_slot slot = {entry.unchecked_page, entry.place};
    struct mla_slot none = {-1, 0};
    if (mla_page_exists(&decode->cache, slot.page))
        return slot;
    if (slot.place >= 0)
        fault_report(fault, FAULT_PAGE, sequence, slot.page, decode->cache.pages);
    return none;
}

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

/* How many of a sequence's tokens the query token `token` attends to. May be negative. */
HOST_DEVICE int32_t mla_visible(const struct mla_decode *decode, int32_t length, int32_t token) {
    return decode->causal ? length - (decode->tokens - 1 - token) : length;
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
        nvfp4_scale_for(largest_magnitude(latent + share * NVFP4_BLOCK, NVFP4_BLOCK, dtype));
    float scale = e4m3_to_float(code);
    token[nvfp4_scale_at(share)] = (char)code;
    for (int i = share * NVFP4_BLOCK; i < (share + 1) * NVFP4_BLOCK; i += 2)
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
