#include "verify/gemm_problem.h"

void gemm_problem_destroy(struct gemm_problem *problem) {
    if (problem->job.weight.id)
        bsk_weight_close(problem->x.target.client, problem->job.weight);
    struct guarded_tensor *all[] = {
        &problem->row_offsets,  &problem->columns,    &problem->x,        &problem->y,
        &problem->bias,         &problem->w,          &problem->x_scales, &problem->scales,
        &problem->block_scales, &problem->zero_points};
    for (size_t i = 0; i < (problem->borrows ? 2 : COUNT_OF(all)); i++)
        guarded_destroy(all[i]);
}

struct gemm_problem gemm_problem_tokens(const struct gemm_problem *problem, int64_t first,
                                        int64_t count) {
    struct gemm_problem view = *problem;
    view.shape.tokens = count;
    view.x = guarded_rows(&problem->x, first, count);
    view.y = guarded_rows(&problem->y, first, count);
    view.job.x = view.x.shared;
    view.job.y = view.y.shared;
    return view;
}

double gemm_problem_flops(const struct gemm_problem *problem) {
    const struct gemm_case *shape = &problem->shape;
    int64_t stored =
        shape->weight == WEIGHT_BSR ? 0 : weight_matrices(shape) * shape->features * shape->depth;
    for (int64_t row = 0; row + 1 < problem->row_offsets.host.shape[0]; row++) {
        int64_t top = row % ceil_div(shape->features, shape->block_rows) * shape->block_rows;
        struct block_range blocks = gemm_problem_blocks(problem, row);
        int64_t cols = (blocks.end - blocks.first) * shape->block_cols;
        for (int64_t i = blocks.first; shape->depth % shape->block_cols && i < blocks.end; i++)
            cols -=
                max64((gemm_problem_column(problem, i) + 1) * shape->block_cols - shape->depth, 0);
        stored += min64(shape->block_rows, shape->features - top) * cols;
    }
    return 2 * (double)stored * (double)shape->tokens * (double)max64(shape->batch, 1) /
           (double)weight_matrices(shape);
}
