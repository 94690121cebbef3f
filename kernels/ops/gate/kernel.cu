// The gate's kernel. A block handles one span (rowwise.cuh) of one token.
#include "kernels/common/epilogue.cuh"
#include "kernels/ops/gate/gate.h"
#include "kernels/ops/rowwise.cuh"

namespace {

struct Gate : Rowwise<gating, 4 * WARP> {
    static constexpr bool WARMS = true;

    static int64_t blocks_a_token(const gating &job, int64_t) {
        return ceil_div(job.rows.width, SPAN);
    }

    static DEVICE void run(const gating &job, TokenBlock block) {
        Line gates = input(job, job.rows.x, block);
        Line ups = input(job, job.up, block);
        Line y = output(job, block);
        int col = block.index * SPAN + own_col();
        block.pass.wait();
        FetchedRun fetched = ups.fetch(col);
        Run run = gates.load(col);
        Run up = fetched.widened();
        activate_all(run.values, job.activation);
#pragma unroll
        for (int i = 0; i < RUN; i++)
            run.values[i] *= up[i];
        y.store(col, run);
    }
};

const kernel kernels[] = {MERGED_KERNELS(ByToken<Gate>)};

} // namespace

const kernel_set gate_kernels = {kernels, COUNT_OF(kernels), false};

bool gate_launch(const gpu_context *context, const launch *launch, kernel_status *statuses,
                 error *error) {
    return launch_by_token<Gate>(context, kernels, launch, statuses, error);
}
