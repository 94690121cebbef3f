#include "kernels/ops/op.h"
#include "kernels/ops/rope_append/rope_append.h"
#include "kernels/ops/rope_append/signature.h"

/* q, k and v may be views of one tensor, and so may the caches. But not of the same one. */
static bool check_new_tokens(const bsk_rope_append *asked, struct error *error) {
    const struct operand all[] = {OPERAND(asked, q), OPERAND(asked, k), OPERAND(asked, v)};
    const int64_t *q = asked->q.shape;
    const int64_t shape[] = {q[0], q[1], asked->k_cache.shape[2], q[3]};
    if (!asked->v.rank != !asked->v_cache.rank)
        return fail(error, BSK_INVALID, "give both v and v_cache, or neither");
    for (size_t i = 0; i < COUNT_OF(all) && all[i].tensor.rank; i++) {
        if (i > 0 && (!operand_expect(&all[i], DTYPE(asked->q.dtype), 4, 4, error) ||
                      !operand_expect_lengths(
                          &all[i], shape, "[batch, tokens, the cache's heads, channels]", error)))
            return false;
        if (tensors_overlap(&all[i].tensor, &asked->k_cache) ||
            tensors_overlap(&all[i].tensor, &asked->v_cache))
            return fail(error, BSK_INVALID, "%s overlaps a cache", all[i].name);
    }
    return true;
}

static bool check_rotation(const bsk_rope_append *asked, struct error *error) {
    const bsk_tensor *table = &asked->cos_sin;
    const int64_t *channels = &asked->q.shape[3];
    if (table->rank && (!table->shape[1] || table->shape[1] % 2 || table->shape[1] > *channels))
        return fail(error, BSK_INVALID,
                    "cos_sin is %s and q is %s; a row needs a cosine and a sine for each pair of "
                    "channels that turns",
                    tensor_shape(table).text, tensor_shape(&asked->q).text);
    return operand_expect_lengths(&OPERAND(asked, q_gain), channels, "[channels]", error) &&
           operand_expect_lengths(&OPERAND(asked, k_gain), channels, "[channels]", error) &&
           check_epsilon(asked->epsilon, error);
}

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_rope_append *asked = (const bsk_rope_append *)given;
    const bsk_tensor *table = &asked->cos_sin;
    struct rope_append append = {
        .q = heads_of(&asked->q),
        .k = heads_of(&asked->k),
        .v = heads_of(&asked->v),
        .cos_sin = matrix_of(table),
        .q_gain = matrix_of(&asked->q_gain),
        .k_gain = matrix_of(&asked->k_gain),
        .positions = table->rank ? (int32_t)min64(table->shape[0], INT32_MAX) : INT32_MAX,
        .epsilon = asked->epsilon,
        .interleaved = (asked->flags & BSK_ROPE_INTERLEAVED) != 0};
    (void)context;
    if (!paged_check(&PAGED_OPERANDS(asked), &append.cache, error) ||
        !check_new_tokens(asked, error) || !check_rotation(asked, error))
        return false;
    append.pairs = table->rank ? (int32_t)table->shape[1] / 2 : 0;
    job_divide_tokens(job, paged_tokens(&append.cache));
    job->cost = (struct cost){
        0, 4.0 * (double)(tensor_elements(&asked->q) + 2 * tensor_elements(&asked->k)), TOKEN_WAVE};
    job->may_fault = true;
    JOB_SET_PARAMETERS(job, append);
    return true;
}

const struct op rope_append_op = {
    .signature = &rope_append_signature,
    .label = "bsk rope append",
    .check = check,
    .run_cpu = rope_append_cpu,
    WITH_CUDA(.launch = rope_append_launch, .kernels = KERNEL_SETS(&rope_append_kernels))};
