/*
 * Checks a sample of an MoE job with SwiGLU. One token needs every row of its experts' gate_up, and
 * a row is slow to work out. So the sampled tokens share their experts, and one reference serves
 * every job that has their x, whatever its routing weights and other tokens.
 */
#pragma once

#include "verify/gemm_problem.h"

enum { MOE_SAMPLED_TOKENS = 8 };

struct moe_sample {
    const struct gemm_problem *gate_up, *down; /* only their weights are used */
    const struct guarded_tensor *x;
    const int64_t *tokens;  /* rows of x, in ascending order */
    int64_t token_count;    /* up to MOE_SAMPLED_TOKENS */
    const int32_t *experts; /* that each of them chooses */
    int64_t k;
};

struct moe_reference {
    struct moe_sample sample;
    int64_t feature_count;
    double *outputs; /* of each expert, before it is weighted: [k, features, MOE_SAMPLED_TOKENS] */
};

/* It uses every core, and borrows what `sample` points to. Destroy it even on failure. */
bool moe_reference_create(const struct moe_sample *sample, struct moe_reference *reference,
                          struct error *error);
void moe_reference_destroy(struct moe_reference *reference);

/*
 * Fails unless all of y is written, and those sampled tokens that it has are right. `worst` is the
 * largest of their errors: the norm of the difference over the norm of the reference.
 */
bool moe_reference_check(const struct moe_reference *reference,
                         const struct guarded_tensor *weights, const struct guarded_tensor *y,
                         double *worst, struct error *error);
