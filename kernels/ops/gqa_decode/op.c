#include "kernels/ops/op.h"
#include "kernels/ops/gqa_decode/gqa_decode.h"
#include "kernels/ops/gqa_decode/signature.h"

/* Only the device knows the lengths, so this takes them to be as long as they may be. */
static struct cost cost_of(const struct gqa_decode *decode) {
    const struct paged_cache *cache = &decode->cache;
    double channels =
        2.0 * cache->batch * (double)min64(cache->most_length, decode->window) * cache->channels;
    return (struct cost){2 * channels * cache->tokens * cache->heads,
                         channels * cache->kv_heads * dtype_size(cache->k.pages.dtype), 1};
}

/* Jobs that merge must have the same parts, and the same kernel. */
static uint64_t shape_of(const struct paged_cache *cache) {
    return (uint64_t)gqa_tile_rows(cache) << 56 | (uint64_t)cache->k.pages.dtype << 48 |
           (uint64_t)cache->heads << 32 | (uint64_t)cache->kv_heads << 16 |
           (uint64_t)cache->channels;
}

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_gqa_decode *asked = (const bsk_gqa_decode *)given;
    const bsk_tensor *q = &asked->q;
    struct gqa_decode decode = {.q = heads_of(q),
                                .out = heads_of(&asked->out),
                                .sinks = matrix_of(&asked->sinks),
                                .scale = asked->scale,
                                .window = asked->window ? (int32_t)min64(asked->window, INT32_MAX)
                                                        : INT32_MAX};
    const struct paged_cache *cache = &decode.cache;
    (void)context;
    if (!paged_check(&PAGED_OPERANDS(asked), &decode.cache, error) ||
        !operand_expect(&OPERAND(asked, out), DTYPE(q->dtype), 4, 4, error) ||
        !operand_expect_lengths(&OPERAND(asked, out), q->shape, "as q is", error) ||
        !operand_expect_lengths(&OPERAND(asked, sinks), &q->shape[2], "[heads]", error))
        return false;
    if (cache->tokens > GQA_MOST_TOKENS)
        return fail(error, BSK_LIMIT, "q is %s; the limit is %d tokens for each sequence",
                    tensor_shape(q).text, GQA_MOST_TOKENS);
    if (!isfinite(asked->scale))
        return fail(error, BSK_INVALID, "scale is %g, but must be finite", asked->scale);
    int32_t tokens = paged_tokens(cache);
    job->parts = tokens ? ceil_div(cache->batch, GQA_CHUNK_SEQUENCES) * cache->kv_heads : 0;
    job->cost = cost_of(&decode);
    if (tokens <= GEMM_FEW_TOKENS)
        job->merge = (struct merge_key){tokens, q->dtype, .shape = shape_of(cache)};
    job->may_fault = true;
    JOB_SET_PARAMETERS(job, decode);
    return true;
}

const struct op gqa_decode_op = {
    .signature = &gqa_decode_signature,
    .label = "bsk gqa decode",
    .check = check,
    .run_cpu = gqa_decode_cpu,
    WITH_CUDA(.launch = gqa_decode_launch, .kernels = KERNEL_SETS(&gqa_decode_kernels))};
