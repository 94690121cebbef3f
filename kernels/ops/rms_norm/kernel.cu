// The RMSNorm kernel. A block handles one token.
#include "kernels/ops/rms_norm/rms_norm.h"
#include "kernels/ops/rowwise.cuh"

namespace {

constexpr int WARPS = 16;

template <bool Shifts>
struct RmsNorm : Rowwise<rms_norm, WARPS * WARP> {
    static constexpr bool WARMS = true;

    // Of the row's terms. `add` adds a value's to a sum, and `first` is this thread's first run.
    template <class Add>
    static DEVICE float mean_of(const Line &x, const Run &first, float (&by_warp)[WARPS], Add add) {
        float sum = 0;
        auto add_run = [&](const Run &run, int col) {
#pragma unroll
            for (int i = 0; i < RUN; i++)
                sum = Shifts && col + i >= x.width() ? sum : add(run[i], sum);
        };
        add_run(first, own_col());
        for (int col = own_col() + SPAN; col < x.width(); col += SPAN)
            add_run(x.load(col), col);
        by_warp[warp_id()] = warp_sum(sum);
        __syncthreads();
        float total = 0;
#pragma unroll
        for (float own : by_warp)
            total += own;
        return total / static_cast<float>(x.width());
    }

    static DEVICE void run(const rms_norm &job, TokenBlock block) {
        __shared__ __align__(16) float by_pass[2][1 + Shifts][WARPS];
        auto &by_warp = by_pass[block.pass.is_real];
        Line x = input(job, job.rows.x, block);
        Line gain = input(job, job.gain, block);
        Line y = output(job, block);
        float mean = 0;
        float factor = 1;
        block.pass.wait();
        for (int first = 0; first < job.rows.width; first += SPAN) {
            FetchedRun gains = gain.fetch(first + own_col());
            Run run = x.load(first + own_col());
            if (Shifts && first == 0 && job.is_centred)
                mean = mean_of(x, run, by_warp[Shifts],
                               [](float value, float sum) { return sum + value; });
            auto add_square = [=](float value, float sum) {
                return fmaf(value - mean, value - mean, sum);
            };
            if (first == 0)
                factor = 1 / sqrtf(mean_of(x, run, by_warp[0], add_square) + job.epsilon);
            Run times = gains.widened();
#pragma unroll
            for (int i = 0; i < RUN; i++)
                run.values[i] = (run[i] - mean) * factor * (job.gain.data ? times[i] : 1);
            if constexpr (Shifts)
                run += input(job, job.bias, block).load(first + own_col());
            y.store(first + own_col(), run);
        }
    }
};

const kernel kernels[] = {MERGED_KERNELS(ByToken<RmsNorm<false>>),
                          MERGED_KERNELS(ByToken<RmsNorm<true>>)};

} // namespace

const kernel_set rms_norm_kernels = {kernels, COUNT_OF(kernels), false};

bool rms_norm_launch(const gpu_context *context, const launch *launch, kernel_status *statuses,
                     error *error) {
    bool shifts = rms_norm_shifts(static_cast<const rms_norm *>(job_parameters(launch->jobs[0])));
    return launch_by_token<RmsNorm<false>>(context, &kernels[2 * shifts], launch, statuses, error);
}
