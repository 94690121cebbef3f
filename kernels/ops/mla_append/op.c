/* The MLA append. The slots stay in the client's memory, so the kernel checks their bounds. */
#include "kernels/ops/op.h"
#include "kernels/kv_cache/check.h"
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
    append.batch = (int32_t)(count / append.tokens);
    append.slots = operand_lines(&slots, 2 - axes, axes);
    job->parts = count > 0;
    job->may_fault = job->is_awaited = true;
    job->cost.bytes = 2.0 * MLA_CHANNELS * (double)count;
    JOB_SET_PARAMETERS(job, append);
    return true;
}

static void run_cpu(const struct launch *launch, struct kernel_status *status) {
    const struct mla_append *append = job_parameters(launch->jobs[0]);
    for (int32_t index = 0; index < append->batch * append->tokens; index++) {
        struct mla_slot slot = mla_read_slot(append, index, status);
        for (int share = 0; slot.page >= 0 && share < MLA_SHARES; share++)
            mla_write_share(append, index, slot, share);
    }
}

const struct op mla_append_op = {
    .signature = &mla_append_signature,
    .label = "bsk mla append",
    .check = check,
    .run_cpu = run_cpu,
    WITH_CUDA(.launch = mla_append_launch, .kernels = KERNEL_SETS(&mla_append_kernels))};
