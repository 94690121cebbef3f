/* One model's experts in one format: the two weights, mapped, and the reference for their results.
 */
#pragma once

#include "client/bskctl/bench/moe_pools.h"
#include "verify/moe_reference.h"

/* Fill in the first three, and leave the rest zero. */
struct moe_layer {
    const struct bench *bench;
    const struct moe_model *model;
    const struct moe_pools *pools;

    struct gemm_problem gate_up, down;
    double expert_bytes, expert_flops; /* of one expert, as it is stored, and for one token */
    int32_t sampled_experts[MOST_TOP_K];
    struct moe_reference reference;
};

/* Destroy it even on failure. */
bool moe_layer_create(struct moe_layer *layer, const struct layer_format *format,
                      struct error *error);
void moe_layer_destroy(struct moe_layer *layer);
