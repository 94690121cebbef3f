// The gather (gpu_pass.h). A block (rows.cuh) has one row of x: a token's, or a choice's.
#include "kernels/ops/grouped_gemm/grouped_gemm.h"
#include "kernels/ops/grouped_gemm/rows.cuh"

namespace {

struct Work {
    struct choices choices;
    Spans spans;
    gathered to;
    bool by_token;
    matrix from[MERGED_JOBS];
};

__global__ __launch_bounds__(ROW_THREADS) void gather_rows(const __grid_constant__ Work work) {
    __shared__ sorted_choice sorted[GROUPED_MOST_K];
    RowChoices choices = choices_of(work.choices, work.spans.row(), work.by_token);
    Line from(work.from[choices.job], choices.token, choices.slot, work.to.depth);
    wait_for_previous_kernel();
    let_next_kernel_start(); // no sooner: the GEMM needs the sort to have ended
    if (static_cast<int>(threadIdx.x) < choices.count)
        sorted[threadIdx.x] = work.choices.sorted[choices.first + threadIdx.x];
    __syncthreads();
    write_gathered(
        work.to, work.spans, [&](int col) { return from.load(col); },
        [&](auto write) {
            for (int i = 0; i < choices.count; i++)
                if (sorted[i].expert != SKIPPED)
                    write(sorted[i].row);
        });
}

const kernel kernels[] = {kernel_of(gather_rows, ROW_THREADS)};

} // namespace

const kernel_set gather_kernels = {kernels, COUNT_OF(kernels), false};

bool pass_gather(const pass *pass, const grouped_product *products, error *error) {
    bool by_token = true;
    for (int i = 0; i < pass->launch.count; i++)
        by_token &= products[i].x.row_stride == 0;
    int rows = by_token ? pass->tokens : pass->choices.count;
    gathered to = pass_x(pass, products);
    Work work = {pass->choices, Spans(*pass->context->gpu, rows, {0, to.depth}), to, by_token};
    for (int i = 0; i < pass->launch.count; i++)
        work.from[i] = products[i].x;
    return gpu_launch(pass->context, kernels, work.spans.grid_for(rows), &work, error);
}
