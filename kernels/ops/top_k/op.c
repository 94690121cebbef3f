#include "kernels/ops/op.h"
#include "kernels/common/scalar.h"
#include "kernels/common/sort_key.h"
#include "kernels/ops/by_token.h"
#include "kernels/ops/top_k/signature.h"
#include "kernels/ops/top_k/top_k.h"

static bool check_shapes(const bsk_top_k *asked, struct error *error) {
    const int64_t *scores = asked->scores.shape;
    const int64_t indices[] = {scores[0], scores[1], asked->indices.shape[2]};
    const int64_t table[] = {scores[0], asked->page_table.shape[1]};
    if (max64(max64(scores[0], scores[1]), max64(scores[2], indices[2])) > GEMM_MAX_LENGTH ||
        scores[0] * scores[1] > GEMM_MAX_LENGTH || asked->page_size > GEMM_MAX_LENGTH)
        return fail(error, BSK_LIMIT,
                    "scores is %s, indices is %s and page_size is %u; the limit is %d for the "
                    "tokens in all, the positions, k and the page size",
                    tensor_shape(&asked->scores).text, tensor_shape(&asked->indices).text,
                    asked->page_size, GEMM_MAX_LENGTH);
    if (!asked->page_table.rank != !asked->page_size)
        return fail(error, BSK_INVALID, "give both page_table and page_size, or neither");
    return operand_expect_lengths(&OPERAND(asked, indices), indices, "[batch, tokens, k]", error) &&
           operand_expect_lengths(&OPERAND(asked, lengths), scores, "[batch]", error) &&
           operand_expect_lengths(&OPERAND(asked, page_table), table, "[batch, pages]", error);
}

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_top_k *asked = (const bsk_top_k *)given;
    const int64_t *scores = asked->scores.shape;
    (void)context;
    if (!check_shapes(asked, error))
        return false;
    int64_t page_size = max64(asked->page_size, 1);
    int64_t room =
        asked->page_size ? min64(asked->page_table.shape[1], scores[2]) * page_size : scores[2];
    if (room < scores[2] && !asked->lengths.rank)
        return fail(
            error, BSK_INVALID,
            "scores is %s, but page_table has pages for only %d positions; give the lengths",
            tensor_shape(&asked->scores).text, (int)room);
    struct top_k top = {matrix_of(&asked->scores),
                        matrix_of(&asked->indices),
                        matrix_of(&asked->lengths),
                        matrix_of(&asked->page_table),
                        .tokens = (int32_t)scores[1],
                        .longest = (int32_t)min64(scores[2], room),
                        .k = (int32_t)asked->indices.shape[2],
                        .page_size = (int32_t)asked->page_size,
                        .pages = (int32_t)(INT32_MAX / page_size),
                        .by_page_size = divisor_of(page_size)};
    job_divide_tokens(job, scores[0] * scores[1]);
    job->cost = (struct cost){0, 20.0 * (double)job->tokens * (top.longest + top.k), 1};
    job->may_fault = true;
    JOB_SET_PARAMETERS(job, top);
    return true;
}

struct row {
    const struct top_k *top;
    int32_t sequence, token, length;
};

static uint32_t key_at(struct row row, int32_t position) {
    const struct matrix *scores = &row.top->scores;
    return key_of(scalar_load(matrix_at(scores, row.sequence, row.token, position), scores->dtype));
}

static int32_t count_from(struct row row, uint64_t least) {
    int32_t count = 0;
    for (int32_t position = 0; position < row.length; position++)
        count += key_at(row, position) >= least;
    return count;
}

static void run_token(const void *parameters, int32_t number, struct kernel_status *status) {
    const struct top_k *top = parameters;
    struct row row = {top, number / top->tokens, number % top->tokens};
    row.length = top_k_length(top, row.sequence, status);
    uint32_t least = 0; /* of the k greatest keys, a bit at a time */
    for (uint32_t bit = KEY_SIGN; bit; bit >>= 1)
        least |= count_from(row, least | bit) >= top->k ? bit : 0;
    int32_t ties = top->k - count_from(row, (uint64_t)least + 1);
    for (int32_t listed = 0, position = 0; listed < top->k; position++) {
        int32_t index = -1;
        if (position < row.length) {
            uint32_t key = key_at(row, position);
            if (key == key_of(-INFINITY) || key < least || (key == least && ties-- <= 0))
                continue;
            index = top_k_index(top, row.sequence, position, status);
        }
        *(int32_t *)matrix_at(&top->indices, row.sequence, row.token, listed++) = index;
    }
}

static void run_cpu(const struct launch *launch, struct kernel_status *statuses) {
    run_by_token(launch, statuses, run_token);
}

const struct op top_k_op = {
    .signature = &top_k_signature,
    .label = "bsk top k",
    .check = check,
    .run_cpu = run_cpu,
    WITH_CUDA(.launch = top_k_launch, .kernels = KERNEL_SETS(&top_k_kernels))};
