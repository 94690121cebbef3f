/* Writes new tokens into MLA's cache, for host and device. */
#pragma once

#include "kernels/common/status.h"
#include "kernels/kv_cache/fp8.h"
#include "kernels/kv_cache/nvfp4.h"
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
                                          struct kernel_status *status) {
    const char *at = lines_at(&append->slots, index / append->tokens, index % append->tokens, 0);
    int64_t number = read_index_once(at, append->wide_slots);
    int32_t slots = append->cache.pages * append->cache.page_size;
    struct mla_slot slot = {-1, 0};
    if (number >= 0 && number < slots) {
        slot.page = (int32_t)number / append->cache.page_size;
        slot.place = (int32_t)number % append->cache.page_size;
    } else if (number != -1) {
        fault_report(status, FAULT_SLOT, index, number, slots);
    }
    return slot;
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
