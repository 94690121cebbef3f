/* Writes new tokens into MLA's cache, for host and device. A part is some tokens. */
#pragma once

#include "kernels/kv_cache/write.h"
#include "kernels/ops/job.h"

struct mla_append {
    bsk_dtype dtype;
    int32_t tokens;                   /* of each sequence */
    struct lines latent, rope, slots; /* by sequence and token */
    bool wide_slots;                  /* int64, not int32 */
    struct mla_cache cache;
};

BEGIN_C_LINKAGE

extern const struct kernel_set mla_append_kernels;
bool mla_append_launch(const struct gpu_context *context, const struct launch *launch,
                       struct kernel_status *statuses, struct error *error);

END_C_LINKAGE

HOST_DEVICE struct mla_slot mla_read_slot(const struct mla_append *append, int32_t index,
                                          struct kernel_status *status) {
    const char *at = lines_at(&append->slots, index / append->tokens, index % append->tokens, 0);
    return mla_slot_numbered(&append->cache, read_index_once(at, append->wide_slots), index,
                             status);
}

HOST_DEVICE struct mla_token mla_token_to_append(const struct mla_append *append, int32_t index) {
    int32_t sequence = index / append->tokens;
    struct mla_token token = {
        (const uint16_t *)lines_at(&append->latent, sequence, index % append->tokens, 0),
        (const uint16_t *)lines_at(&append->rope, sequence, index % append->tokens, 0),
        append->dtype};
    return token;
}
