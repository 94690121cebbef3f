#include "kernels/ops/op.h"
#include "kernels/ops/quantise/quantise.h"
#include "kernels/ops/quantise/signature.h"

static bool check_shapes(const bsk_tensor *x, const bsk_tensor *q, const bsk_tensor *written_scales,
                         struct error *error) {
    for (int axis = 1; axis <= 3; axis++) {
        if (tensor_length(q, axis) != tensor_length(x, axis))
            return fail(error, BSK_INVALID, "x is %s and q %s; they must be alike",
                        tensor_shape(x).text, tensor_shape(q).text);
        if (written_scales && axis > 1 &&
            tensor_length(written_scales, axis) != tensor_length(x, axis))
            return fail(error, BSK_UNSUPPORTED,
                        "scales is %s, but x is %s; a scale that tokens share must be given",
                        tensor_shape(written_scales).text, tensor_shape(x).text);
        if (tensor_length(x, axis) > (axis == 3 ? GEMM_MAX_BATCH : GEMM_MAX_LENGTH))
            return fail(error, BSK_LIMIT,
                        "x is %s; the limits are %d for the batch and %d for the other axes",
                        tensor_shape(x).text, GEMM_MAX_BATCH, GEMM_MAX_LENGTH);
    }
    return tensor_length(x, 3) * tensor_length(x, 2) <= GEMM_MAX_PARTS ||
           fail(error, BSK_LIMIT, "x is %s, which is more than %d tokens", tensor_shape(x).text,
                GEMM_MAX_PARTS);
}

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_quantise *o = (const bsk_quantise *)given;
    struct operand scales = OPERAND(o, scales);
    bool given_scales = o->flags & BSK_QUANTISE_GIVEN_SCALES;
    (void)context;
    if (!operand_expect_scaled(&OPERAND(o, q), &scales, error) ||
        !check_shapes(&o->x, &o->q, given_scales ? NULL : &scales.tensor, error))
        return false;
    struct quantise quantise = {
        .batch = (int32_t)tensor_length(&o->x, 3),
        .tokens = (int32_t)tensor_length(&o->x, 2),
        .depth = (int32_t)tensor_length(&o->x, 1),
        .groups = (int32_t)tensor_length(&scales.tensor, 1),
        .x = matrix_of(&o->x),
        .q = matrix_of(&o->q),
        .scales = matrix_of(&scales.tensor),
        .given_scales = given_scales,
    };
    quantise.aligned = matrix_has_aligned_rows(&quantise.x) && matrix_has_aligned_rows(&quantise.q);
    bool writes = tensor_elements(given_scales ? &o->q : &scales.tensor) > 0;
    double bytes = (double)tensor_elements(&o->x) * (dtype_size(o->x.dtype) + 1);
    job_divide_tokens(job, writes ? quantise_tokens(&quantise) : 0);
    job->cost = (struct cost){0, bytes, TOKEN_WAVE};
    JOB_SET_PARAMETERS(job, quantise);
    return true;
}

const struct op quantise_op = {
    .signature = &quantise_signature,
    .label = "bsk quantise",
    .check = check,
    .run_cpu = quantise_cpu,
    WITH_CUDA(.launch = quantise_launch, .kernels = KERNEL_SETS(&quantise_kernels))};
