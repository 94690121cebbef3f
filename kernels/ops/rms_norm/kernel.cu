// The RMSNorm kernel. A block handles one token.
#include "kernels/ops/rms_norm/rms_norm.h"
#include "kernels/ops/rowwise.cuh"

namespace {

constexpr int WARPS = 16;

struct RmsNorm : Rowwise<rms_norm, WARPS * WARP> {
    static constexpr bool WARMS = true;

    // `first` is this thread's run of the first span.
    static DEVICE float norm_factor(const rms_norm &job, const Line &x, const Run &first,
                                    float (&by_warp)[WARPS]) {
        float squares = 0;
        auto add = [&](const Run &run) {
#pragma unroll
            for (float value : run.values)
                squares = fmaf(value, value, squares);
        };
        add(first);
        for (int col = own_col() + SPAN; col < job.rows.width; col += SPAN)
            add(x.load(col));
        by_warp[warp_id()] = warp_sum(squares);
        __syncthreads();
        float total = 0;
#pragma unroll
        for (float sum : by_warp)
            total += sum;
        return 1 / sqrtf(total / static_cast<float>(job.rows.width) + job.epsilon);
    }

    static DEVICE void run(const rms_norm &job, TokenBlock block) {
        __shared__ __align__(16) float by_pass_and_warp[2][WARPS];
        Line x = input(job, job.rows.x, block);
        Line gain = input(job, job.gain, block);
        Line y = output(job, block);
        float factor = 1;
        block.pass.wait();
        for (int first = 0; first < job.rows.width; first += SPAN) {
            FetchedRun gains = gain.fetch(first + own_col());
            Run run = x.load(first + own_col());
            if (first == 0)
                factor = norm_factor(job, x, run, by_pass_and_warp[block.pass.is_real]);
            Run times = gains.widened();
#pragma unroll
            for (int i = 0; i < RUN; i++)
                run.values[i] = run[i] * factor * (job.gain.data ? times[i] : 1);
            y.store(first + own_col(), run);
        }
    }
};

const kernel kernels[] = {MERGED_KERNELS(ByToken<RmsNorm>)};

} // namespace

const kernel_set rms_norm_kernels = {kernels, COUNT_OF(kernels), false};

bool rms_norm_launch(const gpu_context *context, const launch *launch, kernel_status *statuses,
                     error *error) {
    return launch_by_token<RmsNorm>(context, kernels, launch, statuses, error);
}
