// RMSNorm and the gate. A block has a token of a norm, or a stretch of one of a gate. With few
// tokens the time is that of the trips to memory, so a thread loads a whole turn before it uses
// any.
#include "kernels/common/activation.h"
#include "kernels/common/ptx.cuh"
#include "kernels/rowwise/launch.h"

namespace {

constexpr int WARPS = 16, THREADS = WARPS * WARP;
constexpr int TURN = 8, STRETCH = TURN * THREADS; // columns of a thread and of a block, at a time

struct Work {
    rowwise jobs[MERGED_JOBS];
    int ends[MERGED_JOBS]; // of each job's blocks
    int first_token;
};

HOST_DEVICE int blocks_a_token(const rowwise &job) {
    return job.kind == rowwise::ROWWISE_GATE ? (job.width + STRETCH - 1) / STRETCH : 1;
}

struct Row {
    const rowwise &job;
    int token;

    // Calls visit(i, type, address) for this thread's columns of a turn.
    template <class Visit>
    DEVICE void for_each(const matrix &matrix, int first, Visit visit) const {
        with_float_type(matrix.dtype, [&](auto tag) {
            int col = first + static_cast<int>(threadIdx.x);
            char *at = matrix_at(&matrix, 0, token, col);
#pragma unroll
            for (int i = 0; i < TURN; i++)
                if (matrix.data && col + i * THREADS < job.width)
                    visit(i, tag, at + i * THREADS * matrix.col_stride * dtype_size(tag.type));
        });
    }

    DEVICE void load(float (&values)[TURN], const matrix &matrix, int first,
                     float otherwise) const {
#pragma unroll
        for (float &value : values)
            value = otherwise;
        for_each(matrix, first,
                 [&](int i, auto tag, const char *at) { values[i] = load_as<tag.type>(at); });
    }
};

DEVICE float warp_sum(float value) {
    for (int mask = 1; mask < WARP; mask *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, mask);
    return value;
}

// `x` is the first turn.
DEVICE float norm_factor(Row row, const float (&x)[TURN]) {
    __shared__ float by_warp[WARPS];
    float squares = 0;
    auto add = [&](const float(&values)[TURN]) {
#pragma unroll
        for (float value : values)
            squares = fmaf(value, value, squares);
    };
    add(x);
    for (int first = STRETCH; first < row.job.width; first += STRETCH) {
        float more[TURN];
        row.load(more, row.job.x, first, 0);
        add(more);
    }
    by_warp[warp_id()] = warp_sum(squares);
    __syncthreads();
    float total = warp_sum(lane_id() < WARPS ? by_warp[lane_id()] : 0);
    return 1 / sqrtf(total / static_cast<float>(row.job.width) + row.job.epsilon);
}

__global__ __launch_bounds__(THREADS) void rowwise_rows(const __grid_constant__ Work work) {
    int block = static_cast<int>(blockIdx.x);
    int index = 0;
    while (block >= work.ends[index])
        index++;
    block -= index ? work.ends[index - 1] : 0;
    const rowwise &job = work.jobs[index];
    Row row = {job, work.first_token + block / blocks_a_token(job)};
    bool norm = job.kind == rowwise::ROWWISE_RMS_NORM;
    int start = block % blocks_a_token(job) * STRETCH;
    float factor = 1;
    for (int first = start; first < (norm ? job.width : start + 1); first += STRETCH) {
        float x[TURN];
        float other[TURN];
        row.load(x, job.x, first, 0);
        row.load(other, job.other, first, 1);
        if (norm && first == 0)
            factor = norm_factor(row, x);
        row.for_each(job.y, first, [&](int i, auto tag, char *at) {
            store_as<tag.type>(at, activate(x[i] * factor, job.activation) * other[i]);
        });
    }
}

const kernel kernels[] = {kernel_of(rowwise_rows, THREADS)};

} // namespace

const kernel_set rowwise_kernels = {kernels, COUNT_OF(kernels), false};

bool rowwise_launch(gpu *gpu, const rowwise *jobs, int count, range parts, error *error) {
    Work work = {};
    int64_t blocks = 0;

    for (int i = 0; i < count; i++) {
        range tokens = rowwise_tokens(&jobs[i], parts);
        work.first_token = static_cast<int>(tokens.begin);
        blocks += (tokens.end - tokens.begin) * blocks_a_token(jobs[i]);
        work.jobs[i] = jobs[i];
        work.ends[i] = static_cast<int>(blocks);
    }
    return gpu_launch(gpu, kernels, {blocks}, &work, error);
}
