/* RoPE, and the append to a paged cache. A part is some tokens, counted over the batch. */
#pragma once

#include "kernels/kv_cache/paged.h"
#include "kernels/ops/job.h"

enum { ROPE_PART_TOKENS = 1024 };

struct rope_append {
    struct paged_cache cache;
    struct heads q, k, v;
    struct matrix cos_sin, q_gain, k_gain; /* any may have no data */
    int32_t positions, pairs;              /* of `cos_sin` */
    float epsilon;
    bool interleaved;
};

BEGIN_C_LINKAGE

void rope_append_cpu(const struct launch *launch, struct kernel_status *statuses);

END_C_LINKAGE
