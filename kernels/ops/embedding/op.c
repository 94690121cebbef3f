/* The embedding lookup. The ids stay in the client's memory, so the kernel checks their bounds. */
#include "kernels/ops/op.h"
#include "kernels/formats/format.h"
#include "kernels/ops/embedding/embedding.h"
#include "kernels/ops/embedding/signature.h"

#include <inttypes.h>

enum { WAVE_ELEMENTS = 1 << 22 };

static bool check_shapes(const bsk_embedding *asked, const struct packed_weight *weight,
                         struct error *error) {
    int64_t tokens = asked->ids.shape[0];
    if (asked->y.shape[0] != tokens || asked->y.shape[1] != weight->cols)
        return fail(error, BSK_INVALID,
                    "ids is %s and the weight has %" PRId64
                    " columns, but y is %s; it must be [tokens, columns]",
                    tensor_shape(&asked->ids).text, weight->cols, tensor_shape(&asked->y).text);
    if (tokens > GEMM_MAX_LENGTH)
        return fail(error, BSK_LIMIT, "%" PRId64 " ids; the limit is %d", tokens, GEMM_MAX_LENGTH);
    return weight->batch * weight->rows <= INT32_MAX ||
           fail(error, BSK_LIMIT, "the weight has %" PRId64 " rows in all; a lookup's limit is %d",
                weight->batch * weight->rows, INT32_MAX);
}

/* A token reads its row, and may have to search the table of groups for it. */
static struct cost cost_of(const struct embedding *lookup) {
    const struct layout *layout = &lookup->weight.layout;
    double row = (double)lookup->cols * (2 + dtype_size(lookup->y.dtype));
    double search = layout->groups ? (double)layout->group_count * sizeof(struct group) : 0;
    return (struct cost){0, lookup->tokens * (row + search),
                         ceil_div(WAVE_ELEMENTS, max64(lookup->cols, 1024) * GEMM_FEW_TOKENS)};
}

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_embedding *asked = (const bsk_embedding *)given;
    struct bound_weight bound;
    if (!asked->weight.id)
        return fail(error, BSK_INVALID, "an embedding needs a weight handle");
    if (!context->find_weight(context, asked->weight, &bound, error) ||
        !check_shapes(asked, bound.packed, error))
        return false;
    const struct packed_weight *weight = bound.packed;
    struct embedding lookup = {.weight = row_reader_of(weight),
                               .rows = (int32_t)weight->rows,
                               .all_rows = (int32_t)(weight->batch * weight->rows),
                               .cols = (int32_t)weight->cols,
                               .tokens = weight->cols ? (int32_t)asked->ids.shape[0] : 0,
                               .ids = matrix_of(&asked->ids),
                               .y = matrix_of(&asked->y)};
    job_divide_tokens(job, lookup.tokens);
    job->merge.dtype = weight->type.dtype; /* each format has a kernel of its own */
    job->cost = cost_of(&lookup);
    job->may_fault = true;
    JOB_SET_PARAMETERS(job, lookup);
    return true;
}

static bool are_in_one_group(const struct layout *layout, struct weight_row a,
                             struct weight_row b) {
    return a.row != NO_ROW && a.matrix == b.matrix &&
           a.row / layout->group_rows == b.row / layout->group_rows;
}

static void look_up(const struct embedding *lookup, struct range tokens,
                    struct kernel_status *status) {
    const struct codec codec = format_of(lookup->weight.type.dtype)->codec();
    struct weight_row row = {.row = NO_ROW};
    for (int32_t token = (int32_t)tokens.begin; token < tokens.end; token++) {
        struct weight_row last = row;
        embedding_read_id(lookup, token, status, &row);
        if (row.row != NO_ROW && !are_in_one_group(&lookup->weight.layout, last, row))
            row_find_group(&lookup->weight.layout, 0, 1, &row);
        for (int32_t col = 0; col < lookup->cols; col += 8)
            embedding_write_eight(lookup, &codec, &row, token, col);
    }
}

static void run_cpu(const struct launch *launch, struct kernel_status *statuses) {
    for (int i = 0; i < launch->count; i++) {
        const struct embedding *lookup = job_parameters(launch->jobs[i]);
        look_up(lookup, tokens_of_parts(launch->jobs[i], launch->parts), &statuses[i]);
    }
}

const struct op embedding_op = {
    .signature = &embedding_signature,
    .label = "bsk embedding",
    .check = check,
    .run_cpu = run_cpu,
    WITH_CUDA(.launch = embedding_launch, .kernels = KERNEL_SETS(&embedding_kernels))};
