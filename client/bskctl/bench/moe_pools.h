/* The memory for one model of `bench moe`. Every operand is a view of it. */
#pragma once

#include "client/bskctl/bench/moe_cases.h"

struct moe_pools {
    struct guarded_tensor values, codes; /* random, in BF16 and E4M3: little over one expert's */
    struct guarded_tensor x, weights;    /* random, with a row for each token */
    struct guarded_tensor experts;       /* [MOST_ROUTINGS * tokens, k] */
    struct guarded_tensor inner, y;      /* the host's copies stay poisoned */
};

/* Destroy them even on failure. */
bool moe_pools_create(const struct bench *bench, const struct moe_model *model, int64_t tokens,
                      struct moe_pools *pools, struct error *error);
void moe_pools_destroy(struct moe_pools *pools);

/* A matrix for each expert, from `values` or `codes`. They overlap, but no two are alike. */
struct guarded_tensor pool_experts(const struct guarded_tensor *pool, int64_t experts, int64_t rows,
                                   int64_t cols);
