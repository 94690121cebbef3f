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

BEGIN_C_LINKAGE

void gqa_decode_cpu(const struct launch *launch, struct kernel_status *statuses);

END_C_LINKAGE
