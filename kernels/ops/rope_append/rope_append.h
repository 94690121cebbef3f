/* RoPE, and the append to a paged cache. A part is some tokens, counted over the batch. */
#pragma once

#include "kernels/kv_cache/paged.h"
#include "kernels/ops/job.h"

struct rope_append {
    struct paged_cache cache;
    struct heads q, k, v;
    struct matrix cos_sin, q_gain, k_gain; /* any may have no data */
    int32_t positions, pairs;              /* of `cos_sin` */
    float epsilon;
    bool interleaved;
};

/* It is negative for padding, and for a token that `cos_sin` has no row for, which is reported. */
HOST_DEVICE int32_t rope_position(const struct rope_append *append, struct token_place token,
                                  int32_t fetched_length, struct kernel_status *status) {
    const struct paged_cache *cache = &append->cache;
    int32_t position =
        paged_length(cache, token.outer, fetched_length, status) - cache->tokens + token.token;
    return checked_position(position, token.outer, append->positions, status);
}

BEGIN_C_LINKAGE

void rope_append_cpu(const struct launch *launch, struct kernel_status *statuses);

extern const struct kernel_set rope_append_kernels;
bool rope_append_launch(const struct gpu_context *context, const struct launch *launch,
                        struct kernel_status *statuses, struct error *error);

END_C_LINKAGE
