/*
 * Grouped-query attention over a paged cache. A part is one head of the cache, for the sequences of
 * a chunk. So jobs with few tokens have the same parts, whatever their batches and lengths.
 */
#pragma once

#include "kernels/kv_cache/paged.h"
#include "kernels/ops/job.h"

enum { GQA_MOST_TOKENS = 16, GQA_CHUNK_SEQUENCES = GEMM_FEW_TOKENS };

struct gqa_decode {
    struct paged_cache cache;
    struct heads q, out;
    struct matrix sinks; /* or no data */
    float scale;
    int32_t window; /* the most keys that a token sees */
};

static inline const struct gqa_decode *gqa_decode_of(const struct launch *launch, int job) {
    return (const struct gqa_decode *)job_parameters(launch->jobs[job]);
}

/* The heads of query tokens that attend to each kv head of a sequence. */
static inline int32_t gqa_rows(const struct paged_cache *cache) {
    return cache->heads / cache->kv_heads * cache->tokens;
}

/* How many of them a GPU's block takes. */
static inline int32_t gqa_tile_rows(const struct paged_cache *cache) {
    return gqa_rows(cache) > 8 && cache->channels <= 128 ? 16 : 8;
}

BEGIN_C_LINKAGE

void gqa_decode_cpu(const struct launch *launch, struct kernel_status *statuses);

extern const struct kernel_set gqa_decode_kernels;
bool gqa_decode_launch(const struct gpu_context *context, const struct launch *launch,
                       struct kernel_status *statuses, struct error *error);

END_C_LINKAGE
