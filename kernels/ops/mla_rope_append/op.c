#include "kernels/ops/op.h"
#include "kernels/kv_cache/check.h"
#include "kernels/ops/by_token.h"
#include "kernels/ops/mla_rope_append/rope_append.h"
#include "kernels/ops/mla_rope_append/signature.h"

enum { MOST_HEADS = 1024 };

/* q_rope and kv may be views of one tensor, and so may the caches. But not of the same one. */
static bool check_shapes(const bsk_mla_rope_append *asked, struct error *error) {
    const struct operand new[] = {OPERAND(asked, q_rope), OPERAND(asked, kv),
                                  OPERAND(asked, kv_rope)};
    const int64_t *kv = asked->kv.shape;
    for (size_t i = 0; i < COUNT_OF(new); i++)
        if (tensors_overlap(&new[i].tensor, &asked->cache) ||
            tensors_overlap(&new[i].tensor, &asked->cache_rope))
            return fail(error, BSK_INVALID, "%s overlaps the cache", new[i].name);
    if (max64(kv[0], kv[1]) > GEMM_MAX_LENGTH || kv[0] * kv[1] > GEMM_MAX_LENGTH ||
        (asked->q_rope.rank && asked->q_rope.shape[2] > MOST_HEADS))
        return fail(error, BSK_LIMIT,
                    "kv is %s and q_rope is %s; the limits are %d tokens in all, and %d heads",
                    tensor_shape(&asked->kv).text, tensor_shape(&asked->q_rope).text,
                    GEMM_MAX_LENGTH, MOST_HEADS);
    return (!asked->q_rope.rank ||
            operand_expect_shape(&new[0], DTYPE(asked->kv.dtype), 4,
                                 (int64_t[]){kv[0], kv[1], ANY_LENGTH, MLA_ROPE},
                                 "batch, tokens, heads, RoPE's channels", error)) &&
           operand_expect_shape(&OPERAND(asked, cos_sin), DTYPES_FLOAT, 2,
                                (int64_t[]){ANY_LENGTH, MLA_ROPE},
                                "a cosine and a sine for each pair of channels", error) &&
           operand_expect_lengths(&OPERAND(asked, gain), (int64_t[]){MLA_LATENT},
                                  "[latent channels]", error) &&
           check_epsilon(asked->epsilon, error);
}

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_mla_rope_append *asked = (const bsk_mla_rope_append *)given;
    const struct channels kv = {OPERAND(asked, kv), OPERAND(asked, kv_rope)};
    const struct channels cache = {OPERAND(asked, cache), OPERAND(asked, cache_rope)};
    int64_t batch = asked->kv.shape[0];
    struct mla_rope_append append = {
        .dtype = asked->kv.dtype,
        .tokens = (int32_t)asked->kv.shape[1],
        .heads = asked->q_rope.rank ? (int32_t)asked->q_rope.shape[2] : 0,
        .cos_sin = matrix_of(&asked->cos_sin),
        .gain = matrix_of(&asked->gain),
        .positions = (int32_t)min64(asked->cos_sin.shape[0], INT32_MAX),
        .epsilon = asked->epsilon,
        .interleaved = (asked->flags & BSK_ROPE_INTERLEAVED) != 0};
    (void)context;
    if (!check_shapes(asked, error) ||
        (append.heads && !read_vectors(&OPERAND(asked, q_rope), 0, &append.q_rope, error)) ||
        !read_channels(&kv, 0, &append.latent, &append.rope, error) ||
        !read_cache(&cache, append.dtype, &append.cache, error) ||
        !read_table(&OPERAND(asked, page_table), &OPERAND(asked, lengths), batch, &append.cache,
                    &append.table, error))
        return false;
    job_divide_tokens(job, batch * append.tokens);
    job->cost = (struct cost){
        0, 4.0 * (double)job->tokens * (MLA_CHANNELS + MLA_ROPE * append.heads), TOKEN_WAVE};
    job->may_fault = true;
    JOB_SET_PARAMETERS(job, append);
    return true;
}

static void normalise(const struct mla_rope_append *append, uint16_t *latent) {
    const struct matrix *gain = &append->gain;
    double squares = 0;
    for (int i = 0; i < MLA_LATENT; i++)
        squares += pow(half_to_float(latent[i], append->dtype), 2);
    float factor = mla_norm_factor(append, (float)squares);
    for (int i = 0; i < MLA_LATENT; i++)
        latent[i] = float_to_half(half_to_float(latent[i], append->dtype) * factor *
                                      scalar_load(matrix_at(gain, 0, 0, i), gain->dtype),
                                  append->dtype);
}

static void run_token(const void *parameters, int32_t index, struct kernel_status *status) {
    const struct mla_rope_append *append = parameters;
    struct mla_new_token token = mla_find_token(append, index, status);
    uint16_t latent[MLA_LATENT];
    uint16_t rope[MLA_ROPE];
    if (token.position < 0)
        return;
    for (int pair = 0; pair < MLA_PAIRS; pair++) {
        for (int32_t head = 0; head < append->heads; head++) {
            uint16_t *q = mla_channels_of(&append->q_rope, token, head);
            mla_turn_pair(append, token.position, pair, q, q);
        }
        mla_turn_pair(append, token.position, pair, mla_channels_of(&append->rope, token, 0), rope);
    }
    memcpy(latent, mla_channels_of(&append->latent, token, 0), sizeof latent);
    if (append->gain.data)
        normalise(append, latent);
    mla_write_token(&append->cache, mla_find_slot(append, token, status),
                    (struct mla_token){latent, rope, append->dtype});
}

static void run_cpu(const struct launch *launch, struct kernel_status *statuses) {
    run_by_token(launch, statuses, run_token);
}

const struct op mla_rope_append_op = {
    .signature = &mla_rope_append_signature,
    .label = "bsk mla rope append",
    .check = check,
    .run_cpu = run_cpu,
    WITH_CUDA(.launch = mla_rope_append_launch, .kernels = KERNEL_SETS(&mla_rope_append_kernels))};
