// The RMSNorm kernel. A block handles one token.
#include "kernels/ops/rms_norm/rms_norm.h"
#include "kernels/ops/rowwise.cuh"

namespace {

// `x` is the first span.
DEVICE float norm_factor(const rms_norm &job, Row row, const float (&x)[THREAD_COLS]) {
    __shared__ float by_warp[ROWWISE_WARPS];
    float squares = 0;
    auto add = [&](const float(&values)[THREAD_COLS]) {
#pragma unroll
        for (float value : values)
            squares = fmaf(value, value, squares);
    };
    add(x);
    for (int first = SPAN_COLS; first < row.width; first += SPAN_COLS) {
        float more[THREAD_COLS];
        row.load(more, job.rows.x, first, 0);
        add(more);
    }
    by_warp[warp_id()] = warp_sum(squares);
    __syncthreads();
    float total = warp_sum(lane_id() < ROWWISE_WARPS ? by_warp[lane_id()] : 0);
    return 1 / sqrtf(total / static_cast<float>(row.width) + job.epsilon);
}

struct RmsNorm {
    using Parameters = rms_norm;
    static constexpr int THREADS = ROWWISE_THREADS;

    HOST_DEVICE int blocks_a_token(const rowwise &) {
        return 1;
    }

    static DEVICE void run(const rms_norm &job, Row row, int) {
        float factor = 1;
        for (int first = 0; first < row.width; first += SPAN_COLS) {
            float x[THREAD_COLS];
            float gain[THREAD_COLS];
            row.load(x, job.rows.x, first, 0);
            row.load(gain, job.gain, first, 1);
            if (first == 0)
                factor = norm_factor(job, row, x);
            row.for_each(job.rows.y, first, [&](int i, auto tag, char *at) {
                store_as<tag.type>(at, x[i] * factor * gain[i]);
            });
        }
    }
};

const kernel kernels[] = {rowwise_kernel<RmsNorm>()};

} // namespace

const kernel_set rms_norm_kernels = {kernels, COUNT_OF(kernels), false};

bool rms_norm_launch(const gpu_context *context, const launch *launch, kernel_status *,
                     error *error) {
    return rowwise_launch<RmsNorm>(context, kernels, launch, error);
}
