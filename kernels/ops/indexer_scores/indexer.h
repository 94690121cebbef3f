/* The indexer's scores, for sparse attention. A part is some tokens, counted over the batch. */
#pragma once

#include "kernels/kv_cache/paged.h"
#include "kernels/ops/job.h"

enum { INDEXER_MOST_HEADS = 128, INDEXER_MOST_CHANNELS = 128 };

struct indexer {
    struct paged_cache cache; /* of keys alone, with one head */
    struct heads q;
    struct matrix weights, scores; /* by sequence and token */
    struct matrix k_scales;        /* by page and place, or no data */
    int32_t width;                 /* of the scores, which no length may pass */
    float scale;
};

/* How many keys the token sees. It may be negative. */
HOST_DEVICE int32_t indexer_visible(const struct indexer *indexer, struct token_place token,
                                    struct kernel_status *status) {
    const struct paged_cache *cache = &indexer->cache;
    int32_t length =
        paged_length(cache, token.outer, paged_fetch_length(cache, token.outer), status);
    return length - (cache->tokens - 1 - token.token);
}

HOST_DEVICE float *indexer_score(const struct indexer *indexer, struct token_place token,
                                 int32_t position) {
    return (float *)matrix_at(&indexer->scores, token.outer, token.token, position);
}

/* It keeps a NaN. */
HOST_DEVICE float indexer_relu(float logit) {
    return logit < 0 ? 0 : logit;
}

BEGIN_C_LINKAGE

extern const struct kernel_set indexer_scores_kernels;
bool indexer_scores_launch(const struct gpu_context *context, const struct launch *launch,
                           struct kernel_status *statuses, struct error *error);

END_C_LINKAGE
