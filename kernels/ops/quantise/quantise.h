/* Quantises activations for a GEMM. */
#pragma once

#include "kernels/ops/job.h"

/* q = x / scale. */
struct quantise {
    int32_t batch, tokens, depth;
    int32_t groups; /* a token's scales: one, or one for each SCALE_BLOCK columns */
    struct matrix x, q, scales;
    bool given_scales; /* or else they are written */
    bool aligned;      /* the rows of x and q are 16-byte aligned */
};

/* Over the batch. */
static inline int64_t quantise_tokens(const struct quantise *quantise) {
    return (int64_t)quantise->batch * quantise->tokens;
}

BEGIN_C_LINKAGE

void quantise_token_cpu(const struct quantise *quantise, int64_t batch, int64_t token);
void quantise_cpu(const struct launch *launch, struct kernel_status *status);

extern const struct kernel_set quantise_kernels;
bool quantise_launch(const struct gpu_context *context, const struct launch *launch,
                     struct kernel_status *status, struct error *error);

END_C_LINKAGE
