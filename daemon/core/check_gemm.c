#include "daemon/core/check.h"

#include <inttypes.h>
#include <math.h>

struct operands {
    struct operand x, x_scales, y, bias;
    struct operand w; /* for a weight handle: its type and shape only */
    struct handle *handle;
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

static bool resolve(struct holds *holds, const Wire__Gemm *message, struct operands *o,
                    struct error *error) {
    if (!message->has_weight == !message->w)
        return fail(error, BSK_INVALID, "a GEMM needs either a weight handle or a tensor w");
    if (!holds_operand(holds, "x", message->x, &o->x, error) ||
        !holds_operand(holds, "x_scales", message->x_scales, &o->x_scales, error) ||
        !holds_operand(holds, "y", message->y, &o->y, error) ||
        !holds_operand(holds, "bias", message->bias, &o->bias, error) ||
        !holds_operand(holds, "w", message->w, &o->w, error) ||
        (message->has_weight && !holds_weight(holds, message->weight, &o->handle, error)))
        return false;
    const struct operand *inputs[] = {&o->x, &o->x_scales, &o->w, &o->bias};
    if (!operand_check_output(&o->y, inputs, COUNT_OF(inputs), error))
        return false;
    if (o->handle) {
        const struct packed_weight *weight = &o->handle->weight->packed;
        const int64_t shape[] = {weight->batch, weight->rows, weight->cols};
        int rank = shape[0] > 1 ? 3 : 2;
        o->w = (struct operand){"the weight",
                                bsk_array(NULL, weight->format.dtype, rank, shape + 3 - rank)};
    }
    bsk_dtype dtype = o->w.tensor.dtype;
    return (o->handle || operand_expect(&o->w, DTYPES_HALF, 2, 3, error)) &&
           operand_expect(&o->x, dtype == BSK_NVFP4 ? DTYPES_HALF : DTYPE(dtype), 2, 3, error) &&
           operand_expect(&o->y, DTYPES_FLOAT, 2, 3, error) &&
           operand_expect(&o->bias, DTYPES_FLOAT, 0, 2, error);
}

static bool check_x_scales(struct operands *o, struct error *error) {
    if (!dtype_is_8_bit(o->x.tensor.dtype))
        return !o->x_scales.tensor.rank ||
               fail(error, BSK_INVALID, "x is %s, but x_scales is for an 8-bit x",
                    dtype_name(o->x.tensor.dtype));
    return check_scaled(&o->x, &o->x_scales, error) &&
           (length(&o->x_scales, 1) == 1 || o->handle->weight->packed.format.block_scaled ||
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

bool check_gemm(struct holds *holds, const Wire__Gemm *message, struct job *job,
                struct error *error) {
    struct operands o = {0};
    if (!resolve(holds, message, &o, error) || !check_shapes(&o, error) ||
        !check_x_scales(&o, error))
        return false;
    if (message->starts_step && !o.handle)
        return fail(error, BSK_INVALID,
                    "a GEMM that starts a step needs a weight handle, which names its cohort");
    if (!isfinite(message->alpha) || !isfinite(message->beta))
        return fail(error, BSK_INVALID, "alpha is %g and beta %g; both must be finite",
                    message->alpha, message->beta);

    struct gemm gemm = {
        .batch = (int32_t)length(&o.y, 3),
        .depth = (int32_t)length(&o.x, 1),
        .x = as_matrix(&o.x),
        .out = {.tokens = (int32_t)length(&o.y, 2),
                .features = (int32_t)length(&o.y, 1),
                .y = as_matrix(&o.y),
                .bias = {o.bias.tensor.data, o.bias.tensor.dtype, tensor_stride(&o.bias.tensor, 2),
                         0, tensor_stride(&o.bias.tensor, 1)},
                .alpha = message->alpha,
                .beta = message->beta,
                .activation = (bsk_activation)message->activation},
    };
    gemm.w = as_matrix(&o.w);
    *(length(&o.x_scales, 1) == 1 ? &gemm.out.token_scales : &gemm.group_scales) =
        matrix_of(&o.x_scales.tensor);
    if (o.handle) {
        gemm.weight = &o.handle->weight->packed;
        gemm.w = dense_matrix(gemm.weight);
        gemm.out.feature_scales = row_scales_of(gemm.weight);
        flatten(&gemm);
        gemm.variant =
            variant_choose(&gemm, &o.handle->tuning, holds->session->device->hardware->card);
    }
    *job = gemm.variant ? (struct job){JOB_PACKED, packed_parts(&gemm), .cost = packed_cost(&gemm)}
                        : (struct job){JOB_DENSE, dense_parts(&gemm), .cost = dense_cost(&gemm)};
    job->gemm = gemm;
    job->cohort = message->starts_step ? o.handle->weight->id : 0;
    return job->parts <= GEMM_MAX_PARTS ||
           fail(error, BSK_LIMIT, "y is %s, which is more than %d tiles",
                tensor_shape(&o.y.tensor).text, GEMM_MAX_PARTS);
}
