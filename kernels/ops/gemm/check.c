#include "kernels/ops/gemm/check.h"

#include "kernels/formats/format.h"
#include "kernels/ops/gemm/dense/panels.h"
#include "kernels/ops/gemm/packed/tile_schedule.h"
#include "kernels/ops/gemm/variant.h"

struct operands {
    struct operand x, x_scales, y, bias;
    struct operand w;           /* for a weight handle: its type and shape only */
    struct bound_weight weight; /* zeros without a handle */
};

static int64_t length(const struct operand *operand, int from_end) {
    return tensor_length(&operand->tensor, from_end);
}

/* An axis of length 1 gets the stride that suits the kernels best. */
static struct matrix as_matrix(const struct operand *operand) {
    struct matrix matrix = matrix_of(&operand->tensor);
    if (length(operand, 1) == 1)
        matrix.col_stride = 1;
    if (length(operand, 2) == 1)
        matrix.row_stride = matrix.col_stride == 1 ? round_up(max64(length(operand, 1), 1), 16) : 1;
    return matrix;
}

static bool resolve_weight(const bsk_gemm *asked, struct check_context *context, struct operands *o,
                           struct error *error) {
    if (!asked->weight.id == !asked->w.rank)
        return fail(error, BSK_INVALID, "a GEMM needs either a weight handle or a tensor w");
    if (!asked->weight.id)
        return true;
    if (!context->find_weight(context, asked->weight, &o->weight, error))
        return false;
    const struct packed_weight *weight = o->weight.packed;
    const int64_t shape[] = {weight->batch, weight->rows, weight->cols};
    int rank = shape[0] > 1 ? 3 : 2;
    o->w =
        (struct operand){"the weight", bsk_array(NULL, weight->type.dtype, rank, shape + 3 - rank)};
    return true;
}

static bool check_x_scales(struct operands *o, struct error *error) {
    if (!dtype_is_8_bit(o->x.tensor.dtype))
        return !o->x_scales.tensor.rank ||
               fail(error, BSK_INVALID, "x is %s, but x_scales is for an 8-bit x",
                    dtype_name(o->x.tensor.dtype));
    bool takes_groups = o->weight.packed && o->weight.packed->type.block_scaled;
    return operand_expect_scaled(&o->x, &o->x_scales, error) &&
           (length(&o->x_scales, 1) == 1 || takes_groups ||
            fail(error, BSK_UNSUPPORTED,
                 "x_scales has groups, which need a weight with block scales"));
}

static bool check_shapes(const struct operands *o, struct error *error) {
    int64_t batch = length(&o->y, 3);
    int64_t tokens = length(&o->y, 2);
    int64_t features = length(&o->y, 1);
    int64_t depth = length(&o->x, 1);
    if (length(&o->x, 2) != tokens || length(&o->w, 2) != features || length(&o->w, 1) != depth ||
        !tensor_spans(&o->x.tensor, 3, batch) || !tensor_spans(&o->w.tensor, 3, batch))
        return fail(error, BSK_INVALID,
                    "x is %s, %s %s and y %s; they must be [tokens, depth], [features, depth] and "
                    "[tokens, features], with y's batch or none",
                    tensor_shape(&o->x.tensor).text, o->w.name, tensor_shape(&o->w.tensor).text,
                    tensor_shape(&o->y.tensor).text);
    if (o->bias.tensor.rank &&
        (length(&o->bias, 1) != features || !tensor_spans(&o->bias.tensor, 2, batch)))
        return fail(error, BSK_INVALID, "bias is %s, but y is %s; it needs one value a feature",
                    tensor_shape(&o->bias.tensor).text, tensor_shape(&o->y.tensor).text);
    if (batch > GEMM_MAX_BATCH || max64(max64(tokens, features), depth) > GEMM_MAX_LENGTH)
        return fail(error, BSK_LIMIT,
                    "x is %s and y %s; the limits are %d for the batch and %d for the other axes",
                    tensor_shape(&o->x.tensor).text, tensor_shape(&o->y.tensor).text,
                    GEMM_MAX_BATCH, GEMM_MAX_LENGTH);
    return true;
}

/* A batch on one weight is just more tokens, if its strides agree. */
static void flatten(struct gemm *gemm) {
    struct matrix *by_token[] = {&gemm->x, &gemm->group_scales, &gemm->out.token_scales,
                                 &gemm->out.y};
    int64_t tokens = gemm->out.tokens;
    bool can = gemm->batch > 1 && gemm->weight->batch == 1 && !gemm->out.bias.batch_stride &&
               gemm->batch * tokens <= GEMM_MAX_LENGTH;
    for (size_t i = 0; i < COUNT_OF(by_token); i++)
        can &= tokens == 1 || by_token[i]->batch_stride == tokens * by_token[i]->row_stride;
    if (!can)
        return;
    for (size_t i = 0; i < COUNT_OF(by_token); i++) {
        by_token[i]->row_stride = tokens == 1 ? by_token[i]->batch_stride : by_token[i]->row_stride;
        by_token[i]->batch_stride = 0;
    }
    gemm->out.tokens *= gemm->batch;
    gemm->batch = 1;
}

bool gemm_check(const bsk_job *given, struct check_context *context, struct job *job,
                struct error *error) {
    const bsk_gemm *asked = (const bsk_gemm *)given;
    struct operands o = {OPERAND(asked, x), OPERAND(asked, x_scales), OPERAND(asked, y),
                         OPERAND(asked, bias), OPERAND(asked, w)};
    bool starts_step = asked->flags & BSK_GEMM_STARTS_STEP;
    if (!resolve_weight(asked, context, &o, error) ||
        !operand_expect(&o.x, format_of(o.w.tensor.dtype)->x_dtypes, 2, 3, error) ||
        !check_shapes(&o, error) || !check_x_scales(&o, error))
        return false;
    if (starts_step && !o.weight.packed)
        return fail(error, BSK_INVALID,
                    "a GEMM that starts a step needs a weight handle, which names its cohort");
    if (!isfinite(asked->alpha) || !isfinite(asked->beta))
        return fail(error, BSK_INVALID, "alpha is %g and beta %g; both must be finite",
                    asked->alpha, asked->beta);

    struct gemm gemm = {
        .batch = (int32_t)length(&o.y, 3),
        .depth = (int32_t)length(&o.x, 1),
        .x = as_matrix(&o.x),
        .fast_accumulation = (asked->flags & BSK_GEMM_FAST_ACCUMULATION) != 0,
        .out = {.tokens = (int32_t)length(&o.y, 2),
                .features = (int32_t)length(&o.y, 1),
                .y = as_matrix(&o.y),
                .bias = {o.bias.tensor.data, o.bias.tensor.dtype, tensor_stride(&o.bias.tensor, 2),
                         0, tensor_stride(&o.bias.tensor, 1)},
                .alpha = asked->alpha,
                .beta = asked->beta,
                .activation = asked->activation},
    };
    gemm.w = as_matrix(&o.w);
    *(length(&o.x_scales, 1) == 1 ? &gemm.out.token_scales : &gemm.group_scales) =
        matrix_of(&o.x_scales.tensor);
    if (o.weight.packed) {
        gemm.weight = o.weight.packed;
        gemm.w = dense_matrix(gemm.weight);
        gemm.out.feature_scales = row_scales_of(gemm.weight);
        flatten(&gemm);
        variant_choose(&gemm, o.weight.tuning, context->card);
    }
    job->parts = gemm.variant ? packed_parts(&gemm) : dense_parts(&gemm);
    job->cost = gemm.variant ? packed_cost(&gemm) : dense_cost(&gemm);
    if (job->parts && gemm.variant && packed_can_merge(&gemm))
        job->merge = (struct merge_key){gemm.out.tokens, gemm.x.dtype, gemm.weight};
    job->cohort = starts_step ? o.weight.id : 0;
    JOB_SET_PARAMETERS(job, gemm);
    return job->parts <= GEMM_MAX_PARTS ||
           fail(error, BSK_LIMIT, "y is %s, which is more than %d tiles",
                tensor_shape(&o.y.tensor).text, GEMM_MAX_PARTS);
}
