/* The MLA append. The slots stay in the client's memory, so the kernel checks their bounds. */
#include "kernels/ops/op.h"
#include "kernels/kv_cache/check.h"
#include "kernels/ops/by_token.h"
#include "kernels/ops/mla_append/append.h"
#include "kernels/ops/mla_append/signature.h"

#include <inttypes.h>

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_mla_append *o = (const bsk_mla_append *)given;
    struct channels kv = {OPERAND(o, kv), OPERAND(o, kv_rope)};
    struct channels cache = {OPERAND(o, cache), OPERAND(o, cache_rope)};
    struct operand slots = OPERAND(o, slots);
    (void)context;
    const bsk_tensor *tokens = &kv.latent.tensor;
    int axes = tokens->rank - 1;
    int64_t count = tensor_elements(&slots.tensor);
    struct mla_append append = {.dtype = tokens->dtype,
                                .wide_slots = slots.tensor.dtype == BSK_I64};
    if (!operand_expect_shape(&slots, DTYPES_INDEX, axes, tokens->shape, "one for each token",
                              error) ||
        !read_channels(&kv, 2 - axes, &append.latent, &append.rope, error) ||
        !read_cache(&cache, append.dtype, &append.cache, error))
        return false;
    if (count > GEMM_MAX_LENGTH)
        return fail(error, BSK_LIMIT, "%" PRId64 " new tokens; the limit is %d", count,
                    GEMM_MAX_LENGTH);
    append.tokens = count ? (int32_t)tokens->shape[axes - 1] : 1;
    append.slots = operand_lines(&slots, 2 - axes, axes);
    job_divide_tokens(job, count);
    job->may_fault = job->is_awaited = true;
    job->cost = (struct cost){0, 4.0 * MLA_CHANNELS * (double)count, TOKEN_WAVE};
    JOB_SET_PARAMETERS(job, append);
    return true;
}

static void run_token(const void *parameters, int32_t index, struct kernel_status *status) {
    const struct mla_append *append = parameters;
    mla_write_token(&append->cache, mla_read_slot(append, index, status),
                    mla_token_to_append(append, index));
}

static void run_cpu(const struct launch *launch, struct kernel_status *statuses) {
    run_by_token(launch, statuses, run_token);
}

const struct op mla_append_op = {
    .signature = &mla_append_signature,
    .label = "bsk mla append",
    .check = check,
    .run_cpu = run_cpu,
    WITH_CUDA(.launch = mla_append_launch, .kernels = KERNEL_SETS(&mla_append_kernels))};
