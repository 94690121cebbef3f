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
    float beta;
    bool interleaved;
};

static inline const struct moe *moe_of(const struct launch *launch, int32_t job) {
    return (const struct moe *)job_parameters(launch->jobs[job]);
}

static inline int32_t moe_inner_parts(const struct moe *moe) {
    return product_parts(&moe->gate_up, moe->down.weight->cols);
}

/* The columns that some parts of a chunk make. Either range may be empty. */
static inline struct range moe_inner_cols(const struct moe *moe, struct range parts) {
    return product_outputs(&moe->gate_up, moe->down.weight->cols, parts);
}

static inline struct range moe_y_cols(const struct moe *moe, struct range parts) {
    struct range own = {max64(parts.begin - moe_inner_parts(moe), 0),
                        parts.end - moe_inner_parts(moe)};
    return product_outputs(&moe->down, moe->down.weight->rows, own);
}

/* It passes a NaN on. */
HOST_DEVICE float glu_apply(struct glu glu, float gate, float up) {
    const struct sigmoid_terms swish = {glu.alpha, 0};
    gate = gate > glu.limit ? glu.limit : gate;
    up = fabsf(up) > glu.limit ? copysignf(glu.limit, up) : up;
    return (up + glu.beta) * (glu.activation == BSK_SILU ? times_sigmoid(gate, swish)
                                                         : activate(gate, glu.activation));
}

enum { MOST_ROW_RANGES = 3 };

BEGIN_C_LINKAGE

/* Lists the rows of gate_up that some columns of `inner` need, and returns the count of ranges. */
int moe_gate_up_rows(const struct launch *launch, struct range cols,
                     struct range rows[MOST_ROW_RANGES]);

void moe_cpu(const struct launch *launch, struct kernel_status *statuses);

extern const struct kernel_set activate_kernels;
bool moe_launch(const struct gpu_context *context, const struct launch *launch,
                struct kernel_status *statuses, struct error *error);

END_C_LINKAGE
