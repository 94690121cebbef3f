/*
 * One layer's decoding step: the append, the product with W_UK, the decode, and the product with
 * W_UV.
 */
#include "kernels/ops/gemm/signature.h"
#include "kernels/ops/mla_append/signature.h"
#include "kernels/ops/mla_decode/signature.h"

/* Views [batch, tokens, heads, width] as a matrix for each head. */
static bool by_head(const char *name, bsk_tensor tensor, bsk_tensor *matrices,
                    struct error *error) {
    const int64_t *shape = tensor.shape;
    const int64_t *stride = tensor.stride;
    uint64_t bytes;
    if (!tensor_measure(&tensor, &bytes, error))
        return fail_within(error, "%s", name);
    if (tensor.rank != 4 || (shape[0] > 1 && shape[1] > 1 && stride[0] != shape[1] * stride[1]))
        return fail(error, BSK_INVALID,
                    "%s must be [batch, tokens, heads, width], with all its tokens evenly spaced",
                    name);
    *matrices = (bsk_tensor){tensor.data,
                             tensor.dtype,
                             3,
                             {shape[2], shape[0] * shape[1], shape[3]},
                             {stride[2], shape[1] > 1 ? stride[1] : stride[0], stride[3]}};
    return true;
}

static bool expand(const bsk_job *job, struct job_sink *sink, struct error *error) {
    const bsk_mla_step *step = (const bsk_mla_step *)job;
    bsk_mla_decode decode;
    if (!job_read(&mla_decode_signature, (const bsk_job *)step->decode, &decode.job, error))
        return false;
    if (!decode.q_rope.rank)
        return fail(error, BSK_INVALID,
                    "a step's decode needs q_rope: W_UK gives only the latent channels");
    bsk_gemm absorb = bsk_gemm_job(step->w_uk, step->q, decode.q);
    bsk_gemm project = bsk_gemm_job(step->w_uv, decode.out, step->y);
    return by_head("q", step->q, &absorb.x, error) &&
           by_head("the decode's q", decode.q, &absorb.y, error) &&
           by_head("the decode's out", decode.out, &project.x, error) &&
           by_head("y", step->y, &project.y, error) &&
           (!step->append || job_expand(&mla_append_signature, &step->append->job, sink, error)) &&
           sink->take(sink, &gemm_signature, &absorb.job, error) &&
           sink->take(sink, &mla_decode_signature, &decode.job, error) &&
           sink->take(sink, &gemm_signature, &project.job, error);
}

const struct signature mla_step_signature = {
    .name = "mla_step",
    .code = BSK_OP_MLA_STEP,
    .type = GROWABLE_OF(bsk_mla_step, y),
    .fields =
        {
            {FIELD(bsk_mla_step, append, FIELD_JOB)},
            {FIELD(bsk_mla_step, decode, FIELD_JOB)},
            {FIELD(bsk_mla_step, w_uk, FIELD_WEIGHT)},
            {FIELD(bsk_mla_step, w_uv, FIELD_WEIGHT)},
            {FIELD(bsk_mla_step, q, FIELD_TENSOR)},
            {FIELD(bsk_mla_step, y, FIELD_TENSOR)},
        },
    .expand = expand,
};
