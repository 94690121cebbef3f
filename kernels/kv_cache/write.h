/* Writes a token into MLA's cache, in any format, for host and device. */
#pragma once

#include "kernels/kv_cache/fp8.h"
#include "kernels/kv_cache/nvfp4.h"

/* A token's channels, before they are quantised. */
struct mla_token {
    const uint16_t *latent, *rope;
    bsk_dtype dtype;
};

HOST_DEVICE void mla_write_share(const struct mla_cache *cache, struct mla_slot slot,
                                 struct mla_token from, int share) {
    char *token = lines_at(&cache->latent, slot.page, slot.place, 0);
    if (cache->format == MLA_FP8) {
        write_fp8_share(token, from.latent, from.rope, from.dtype, share);
    } else if (cache->format == MLA_NVFP4) {
        write_nvfp4_share(token, from.latent, from.rope, from.dtype, share);
    } else {
        uint16_t *token_rope = (uint16_t *)lines_at(&cache->rope, slot.page, slot.place, 0);
        for (int i = share; i < MLA_LATENT; i += MLA_SHARES)
            ((uint16_t *)token)[i] = from.latent[i];
        for (int i = share; i < MLA_ROPE; i += MLA_SHARES)
            token_rope[i] = from.rope[i];
    }
}

static inline void mla_write_token(const struct mla_cache *cache, struct mla_slot slot,
                                   struct mla_token from) {
    for (int share = 0; slot.page >= 0 && share < MLA_SHARES; share++)
        mla_write_share(cache, slot, from, share);
}
