#include "kernels/ops/moe/moe.h"
#include "kernels/ops/moe/signature.h"

#include <inttypes.h>

static bool check_glu(const bsk_moe *asked, struct glu *glu, struct error *error) {
    *glu = (struct glu){asked->activation, asked->swiglu_alpha, asked->swiglu_beta,
                        asked->swiglu_limit == 0 ? INFINITY : asked->swiglu_limit};
    if (!isfinite(glu->alpha) || !isfinite(glu->beta) || !(glu->limit > 0))
        return fail(error, BSK_INVALID,
                    "swiglu_alpha is %g, swiglu_beta %g and swiglu_limit %g; the first two must be "
                    "finite, and the limit positive, or 0 for none",
                    glu->alpha, glu->beta, glu->limit);
    return glu->alpha == 1 || glu->activation == BSK_SILU ||
           fail(error, BSK_INVALID,
                "swiglu_alpha is %g, but must be 1 unless the activation is SiLU", glu->alpha);
}

static bool check_shapes(const bsk_moe *asked, const struct moe *moe, struct error *error) {
    const struct packed_weight *gate_up = moe->gate_up.weight;
    const struct packed_weight *down = moe->down.weight;
    if (gate_up->rows != 2 * down->cols || gate_up->cols != down->rows)
        return fail(error, BSK_INVALID,
                    "an expert's gate_up is [%" PRId64 ", %" PRId64 "] and its down [%" PRId64
                    ", %" PRId64 "]; they must be [2 * inner, hidden] and [hidden, inner]",
                    gate_up->rows, gate_up->cols, down->rows, down->cols);
    return operand_expect_lengths(&OPERAND(asked, weights), asked->experts.shape, "[tokens, k]",
                                  error) &&
           operand_expect_lengths(&OPERAND(asked, y), asked->x.shape, "[tokens, hidden]", error) &&
           operand_expect(&OPERAND(asked, inner), DTYPE(asked->x.dtype), 3, 3, error);
}

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_moe *asked = (const bsk_moe *)given;
    struct grouped_operands gate_up = {"gate_up", asked->gate_up, OPERAND(asked, x),
                                       OPERAND(asked, gate_up_bias)};
    struct grouped_operands down = {"down", asked->down, OPERAND(asked, inner),
                                    OPERAND(asked, down_bias)};
    struct moe moe = {.weights = matrix_of(&asked->weights),
                      .y = matrix_of(&asked->y),
                      .beta = asked->beta,
                      .interleaved = (asked->flags & BSK_MOE_INTERLEAVED) != 0};
    if (!isfinite(asked->beta))
        return fail(error, BSK_INVALID, "beta is %g, but must be finite", asked->beta);
    if (!grouped_check_routing(&asked->experts, &moe.routing, error) ||
        !grouped_check_product(&gate_up, context, &moe.routing, &moe.gate_up, error) ||
        !grouped_check_product(&down, context, &moe.routing, &moe.down, error) ||
        !check_shapes(asked, &moe, error) || !check_glu(asked, &moe.glu, error))
        return false;
    moe.routing.chunk_parts =
        moe_inner_parts(&moe) + product_parts(&moe.down, moe.down.weight->rows);
    grouped_describe_job(&moe.routing, &moe.gate_up, &moe.down, job);
    JOB_SET_PARAMETERS(job, moe);
    return true;
}

const struct op moe_op = {
    .signature = &moe_signature,
    .label = "bsk moe",
    .check = check,
    .run_cpu = moe_cpu,
    WITH_CUDA(.launch = moe_launch, .kernels = KERNEL_SETS(&activate_kernels))};
