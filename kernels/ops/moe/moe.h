/*
 * A layer of experts. For each chunk of tokens, the first parts make columns of `inner` from the
 * gate and up, and the rest make columns of y from `inner`, with down and the weighted sum.
 */
#pragma once

#include "kernels/common/activation.h"
#include "kernels/ops/grouped_gemm/grouped.h"

struct glu {
    bsk_activation activation;
    float alpha, beta, limit; /* the last may be infinite */
};

struct moe {
    struct routing routing;
    struct grouped_product gate_up, down; /* down's x is `inner` */
    struct matrix weights, y;
    struct glu glu;
    bool interleaved;
};

static inline int32_t moe_inner_parts(const struct moe *moe) {
    return product_parts(&moe->gate_up, moe->down.weight->cols);
}

/* It passes a NaN on. */
HOST_DEVICE float glu_apply(struct glu glu, float gate, float up) {
    const struct sigmoid_terms swish = {glu.alpha, 0};
    gate = gate > glu.limit ? glu.limit : gate;
    up = fabsf(up) > glu.limit ? copysignf(glu.limit, up) : up;
    return (up + glu.beta) * (glu.activation == BSK_SILU ? times_sigmoid(gate, swish)
                                                         : activate(gate, glu.activation));
}

void moe_cpu(const struct launch *launch, struct kernel_status *statuses);
