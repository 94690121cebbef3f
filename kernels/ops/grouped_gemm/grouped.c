#include "kernels/ops/grouped_gemm/grouped.h"

#include "kernels/formats/format.h"
#include "kernels/formats/layout.h"

#include <inttypes.h>

bool grouped_check_routing(const bsk_tensor *chosen, struct routing *routing, struct error *error) {
    int64_t tokens = chosen->shape[0];
    int64_t k = chosen->shape[1];
    if (tokens > GEMM_MAX_LENGTH || k < 1 || k > GROUPED_MOST_K)
        return fail(error, k < 1 ? BSK_INVALID : BSK_LIMIT,
                    "experts is %s; there may be up to %d tokens, which each choose 1 to %d",
                    tensor_shape(chosen).text, GEMM_MAX_LENGTH, GROUPED_MOST_K);
    *routing = (struct routing){(int32_t)tokens, (int32_t)k, .chosen = matrix_of(chosen)};
    return true;
}

static bool find_weight(const struct grouped_operands *operands, struct check_context *context,
                        struct bound_weight *bound, struct error *error) {
    const char *name = operands->weight_name;
    if (!operands->weight.id)
        return fail(error, BSK_INVALID, "%s needs a weight handle", name);
    if (!context->find_weight(context, operands->weight, bound, error))
        return fail_within(error, "%s", name);
    if (bound->packed->batch > GROUPED_MOST_EXPERTS)
        return fail(error, BSK_LIMIT, "%s has %" PRId64 " experts; the limit is %d", name,
                    bound->packed->batch, GROUPED_MOST_EXPERTS);
    return max64(bound->packed->rows, bound->packed->cols) <= GROUPED_MAX_WIDTH ||
           fail(error, BSK_LIMIT,
                "each expert of %s is %" PRId64 "x%" PRId64 "; the limit is %d for each axis", name,
                bound->packed->rows, bound->packed->cols, GROUPED_MAX_WIDTH);
}

static bool check_x(const struct operand *x, const struct routing *routing,
                    const struct packed_weight *weight, struct error *error) {
    bsk_dtype dtype = weight->type.dtype;
    if (!dtype_is_8_bit(dtype) && !operand_expect(x, format_of(dtype)->x_dtypes, 2, 3, error))
        return false;
    if (x->tensor.rank == 2)
        return operand_expect_lengths(x, (int64_t[]){routing->tokens, weight->cols},
                                      "[tokens, the weight's columns]", error);
    return operand_expect_lengths(x, (int64_t[]){routing->tokens, routing->k, weight->cols},
                                  "[tokens, k, the weight's columns]", error);
}

bool grouped_check_product(const struct grouped_operands *operands, struct check_context *context,
                           struct routing *routing, struct grouped_product *product,
                           struct error *error) {
    struct bound_weight bound = {0};
    if (!find_weight(operands, context, &bound, error))
        return false;
    const struct packed_weight *weight = bound.packed;
    if (routing->experts && routing->experts != weight->batch)
        return fail(error, BSK_INVALID, "%s has %" PRId64 " experts, but the other weight has %d",
                    operands->weight_name, weight->batch, routing->experts);
    routing->experts = (int32_t)weight->batch;
    const bsk_tensor *x = &operands->x.tensor;
    *product = (struct grouped_product){weight, matrix_of(x), matrix_of(&operands->bias.tensor)};
    if (x->rank == 2) { /* one row serves all of a token's choices */
        product->x.batch_stride = product->x.row_stride;
        product->x.row_stride = 0;
    }
    return check_x(&operands->x, routing, weight, error) &&
           operand_expect_lengths(&operands->bias, (int64_t[]){weight->batch, weight->rows},
                                  "[experts, the weight's rows]", error);
}

/* Only the device knows the choices, so this takes them to reach as many experts as they can. */
static void add_cost(const struct routing *routing, const struct packed_weight *weight,
                     struct cost *cost) {
    double choices = (double)routing->tokens * routing->k;
    double reads = fmin(choices, ceil(choices / CHUNK_CHOICES) * routing->experts);
    cost->flops += choices * weight_token_flops(weight) / routing->experts;
    cost->shared_bytes += (double)weight->bytes;
    cost->bytes += reads * (double)weight->bytes / routing->experts +
                   2 * choices * (double)(weight->rows + weight->cols);
}

void grouped_describe_job(const struct routing *routing, const struct grouped_product *first,
                          const struct grouped_product *second, struct job *job) {
    job->parts = ceil_div(routing->tokens, chunk_tokens(routing)) * routing->chunk_parts;
    job->may_fault = true;
    job->cost.wave = 1;
    add_cost(routing, first->weight, &job->cost);
    if (second)
        add_cost(routing, second->weight, &job->cost);
    if (job->parts && routing->tokens <= GEMM_FEW_TOKENS)
        job->merge = (struct merge_key){routing->tokens, first->x.dtype, first->weight,
                                        second ? second->weight : NULL};
}

struct gemm gathered_gemm(const struct packed_weight *weight, const struct gathered *gathered,
                          int32_t rows, struct matrix sums) {
    struct gemm gemm = {.batch = (int32_t)weight->batch,
                        .depth = gathered->depth,
                        .x = gathered->x,
                        .w = dense_matrix(weight),
                        .weight = weight,
                        .out = {.tokens = rows,
                                .features = (int32_t)weight->rows,
                                .y = sums,
                                .alpha = 1,
                                .feature_scales = row_scales_of(weight)}};
    if (dtype_is_8_bit(gathered->x.dtype))
        *(gathered->groups > 1 ? &gemm.group_scales : &gemm.out.token_scales) =
            (struct matrix){(char *)gathered->scales, BSK_F32, 0, gathered->groups, 1};
    return gemm;
}
