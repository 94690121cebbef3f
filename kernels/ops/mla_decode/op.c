/* The MLA decode. Lengths and pages stay in the client's memory, so kernels check their bounds. */
#include "kernels/ops/op.h"
#include "kernels/kv_cache/check.h"
#include "kernels/ops/mla_decode/decode.h"
#include "kernels/ops/mla_decode/signature.h"

struct decode_operands {
    struct channels q, cache;
    struct operand page_table, lengths, out, lse;
};

static bool check_shapes(const struct decode_operands *o, struct error *error) {
    const bsk_tensor *q = &o->q.latent.tensor;
    int64_t batch = q->shape[0];
    int64_t tokens = q->shape[1];
    int64_t heads = q->shape[2];
    if (batch > MLA_MAX_BATCH || tokens < 1 || tokens > MLA_MAX_TOKENS || heads < 1 ||
        heads > MLA_MAX_HEADS)
        return fail(error, BSK_LIMIT,
                    "q is %s; the limits are %d sequences, 1 to %d tokens and 1 to %d heads",
                    tensor_shape(q).text, MLA_MAX_BATCH, MLA_MAX_TOKENS, MLA_MAX_HEADS);
    return operand_expect_shape(&o->page_table, DTYPE(BSK_I32), 2, (int64_t[]){batch, ANY_LENGTH},
                                "batch, pages", error) &&
           operand_expect_shape(&o->lengths, DTYPE(BSK_I32), 1, &batch, "batch", error) &&
           operand_expect_shape(&o->out, DTYPE(q->dtype), 4,
                                (int64_t[]){batch, tokens, heads, MLA_LATENT},
                                "batch, tokens, heads, latent channels", error) &&
           (!o->lse.tensor.rank ||
            operand_expect_shape(&o->lse, DTYPE(BSK_F32), 3, (int64_t[]){batch, heads, tokens},
                                 "batch, heads, tokens", error));
}

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_mla_decode *asked = (const bsk_mla_decode *)given;
    struct decode_operands o = {{OPERAND(asked, q), OPERAND(asked, q_rope)},
                                {OPERAND(asked, cache), OPERAND(asked, cache_rope)},
                                OPERAND(asked, page_table),
                                OPERAND(asked, lengths),
                                OPERAND(asked, out),
                                OPERAND(asked, lse)};
    (void)context;
    if (!check_shapes(&o, error))
        return false;
    if (!(asked->scale >= 1e-30F && asked->scale <= 1e30F))
        return fail(error, BSK_INVALID,
                    "scale is %g; give the model's softmax scale, from 1e-30 to 1e30",
                    asked->scale);
    const bsk_tensor *q = &o.q.latent.tensor;
    o.lse.tensor = bsk_transpose(o.lse.tensor, 1, 2);
    struct mla_decode decode = {.dtype = q->dtype,
                                .batch = (int32_t)q->shape[0],
                                .tokens = (int32_t)q->shape[1],
                                .heads = (int32_t)q->shape[2],
                                .lse = operand_lines(&o.lse, 0, o.lse.tensor.rank),
                                .page_table = operand_lines(&o.page_table, 0, 2),
                                .lengths = operand_lines(&o.lengths, 0, 1),
                                .scale = asked->scale,
                                .causal = (asked->flags & BSK_MLA_CAUSAL) != 0};
    if (!read_channels(&o.q, 0, &decode.q, &decode.q_rope, error) ||
        !read_vectors(&o.out, 0, &decode.out, error) ||
        !read_cache(&o.cache, decode.dtype, &decode.cache, error))
        return false;
    decode.page_reciprocal = mla_page_reciprocal(decode.cache.page_size);
    decode.longest =
        (int32_t)min64(min64(o.page_table.tensor.shape[1], MLA_MAX_LENGTH) * decode.cache.page_size,
                       MLA_MAX_LENGTH);
    job->parts = decode.batch;
    job->may_fault = job->is_awaited = job->stops_early = true;
    job->cost.bytes = 2.0 * MLA_CHANNELS * decode.batch * decode.longest;
    JOB_SET_PARAMETERS(job, decode);
    return true;
}

const struct op mla_decode_op = {
    .signature = &mla_decode_signature,
    .label = "bsk mla decode",
    .capabilities = {"mla", "mla.fp8", "mla.nvfp4"},
    .counts_from_slice = true,
    .check = check,
    .run_cpu = mla_decode_cpu,
    WITH_CUDA(.launch = mla_decode_launch,
              .kernels = KERNEL_SETS(&mla_split_kernels, &mla_wide_kernels, &mla_sm90_kernels,
                                     &mla_sm80_kernels))};
