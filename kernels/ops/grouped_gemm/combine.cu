// The combine (gpu_pass.h). A block (rows.cuh) has one row of y: a token's, or a choice's.
#include "kernels/common/warm_icache.cuh"
#include "kernels/ops/grouped_gemm/grouped_gemm.h"
#include "kernels/ops/grouped_gemm/rows.cuh"

namespace {

struct Work {
    struct choices choices;
    Spans spans;
    matrix sums;
    bool has_few_rows;
    combined jobs[MERGED_JOBS];
};

struct Term {
    sorted_choice sorted;
    float weight;
};

// In the order of the token's choices, so that the sum does not depend on the other tokens.
template <bsk_dtype Sums>
DEVICE Run add_up(const Work &work, const matrix &bias, const Term *terms, int count, int col) {
    constexpr int AT_ONCE = 4;
    Run total = {};
    for (int first = 0; first < count; first += AT_ONCE) {
        StoredRun<Sums> stored[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i < count)
                stored[i] = StoredRun<Sums>::load(work.sums, terms[first + i].sorted.row, col);
#pragma unroll
        for (int i = 0; i < AT_ONCE && first + i < count; i++) {
            const Term &term = terms[first + i];
            if (term.sorted.expert == SKIPPED)
                continue;
            Run run = stored[i].widened();
            if (Sums == BSK_F32 && bias.data)
                run += Line(bias, 0, term.sorted.expert, work.spans.end).load(col);
#pragma unroll
            for (int j = 0; j < RUN; j++)
                total.values[j] = fmaf(term.weight, run[j], total[j]);
        }
    }
    return total;
}

// All but the sums were ready before the GEMM started, so they are read ahead.
template <bsk_dtype Sums>
__global__ __launch_bounds__(ROW_THREADS) void combine_rows(const __grid_constant__ Work work) {
    __shared__ Term terms[GROUPED_MOST_K];
    let_next_kernel_start();
    RowChoices choices = choices_of(work.choices, work.spans.row(), work.jobs->weights.data);
    const combined &job = work.jobs[choices.job];
    int mine = static_cast<int>(threadIdx.x);
    if (mine < choices.count)
        terms[mine] = {load_past_l1(&work.choices.sorted[choices.first + mine]),
                       job.weights.data ? load_float(job.weights, 0, choices.token, mine) : 1};
    __syncthreads();
    warm_icache(
        [&](bool real_pass) {
            Line y(job.y, choices.token, choices.slot, real_pass ? work.spans.end : 0);
            if (real_pass)
                wait_for_previous_kernel();
            work.spans.for_each_run([&](int col) {
                if (col >= work.spans.end)
                    return;
                Run old = job.beta == 0 ? Run{} : y.load(col);
                Run total = add_up<Sums>(work, job.bias, terms, choices.count, col);
#pragma unroll
                for (int i = 0; i < RUN; i++)
                    total.values[i] = fmaf(job.beta, old[i], total[i]);
                y.store(col, total);
            });
        },
        work.has_few_rows);
}

const kernel kernels[] = {kernel_of(combine_rows<BSK_F16>, ROW_THREADS),
                          kernel_of(combine_rows<BSK_BF16>, ROW_THREADS),
                          kernel_of(combine_rows<BSK_F32>, ROW_THREADS)};

} // namespace

const kernel_set combine_kernels = {kernels, COUNT_OF(kernels), false};

bool pass_combine(const pass *pass, const combined *jobs, matrix sums, range features,
                  error *error) {
    int rows = jobs->weights.data ? pass->tokens : pass->choices.count;
    Work work = {pass->choices, Spans(*pass->context->gpu, rows, features), sums,
                 rows <= GEMM_FEW_TOKENS};
    memcpy(work.jobs, jobs, pass->launch.count * sizeof *jobs);
    return gpu_launch(pass->context, &kernel_for_sums(kernels, *pass), work.spans.grid_for(rows),
                      &work, error);
}
