// The kernel of a rowwise operation (rowwise.h). A block has a token, or a span of one. With few
// tokens the time is that of the trips to memory, so a thread loads all of its columns of a span
// before it uses any.
//
// `Op` has the job's Parameters, which start with `rows`; THREADS, which Row needs to be
// ROWWISE_THREADS; blocks_a_token(rows); and run(job, row, block).
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/common/ptx.cuh"
#include "kernels/ops/rowwise.h"

constexpr int ROWWISE_WARPS = 16, ROWWISE_THREADS = ROWWISE_WARPS * WARP;
constexpr int THREAD_COLS = 8, SPAN_COLS = THREAD_COLS * ROWWISE_THREADS;

struct Row {
    int token, width;

    // Calls visit(i, type, address) for this thread's columns of a span.
    template <class Visit>
    DEVICE void for_each(const matrix &matrix, int first, Visit visit) const {
        with_float_type(matrix.dtype, [&](auto tag) {
            int col = first + static_cast<int>(threadIdx.x);
            char *at = matrix_at(&matrix, 0, token, col);
#pragma unroll
            for (int i = 0; i < THREAD_COLS; i++)
                if (matrix.data && col + i * ROWWISE_THREADS < width)
                    visit(i, tag,
                          at + i * ROWWISE_THREADS * matrix.col_stride * dtype_size(tag.type));
        });
    }

    DEVICE void load(float (&values)[THREAD_COLS], const matrix &matrix, int first,
                     float otherwise) const {
#pragma unroll
        for (float &value : values)
            value = otherwise;
        for_each(matrix, first,
                 [&](int i, auto tag, const char *at) { values[i] = load_as<tag.type>(at); });
    }
};

template <class Op>
struct RowwiseWork {
    typename Op::Parameters jobs[MERGED_JOBS];
    int ends[MERGED_JOBS]; // of each job's blocks
    int first_token;
};

template <class Op>
__global__
__launch_bounds__(Op::THREADS) void rowwise_rows(const __grid_constant__ RowwiseWork<Op> work) {
    int block = static_cast<int>(blockIdx.x);
    int index = 0;
    while (block >= work.ends[index])
        index++;
    block -= index ? work.ends[index - 1] : 0;
    let_next_kernel_start();
    wait_for_previous_kernel();
    const auto &job = work.jobs[index];
    int blocks = Op::blocks_a_token(job.rows);
    Op::run(job, Row{work.first_token + block / blocks, job.rows.width}, block % blocks);
}

template <class Op>
kernel rowwise_kernel() noexcept {
    return kernel_of(rowwise_rows<Op>, Op::THREADS);
}

template <class Op>
bool rowwise_launch(const gpu_context *context, const kernel *kernel, const launch *launch,
                    error *error) {
    RowwiseWork<Op> work = {};
    int64_t blocks = 0;
    for (int i = 0; i < launch->count; i++) {
        work.jobs[i] =
            *static_cast<const typename Op::Parameters *>(job_parameters(launch->jobs[i]));
        range tokens = rowwise_tokens(&work.jobs[i].rows, launch->parts);
        work.first_token = static_cast<int>(tokens.begin);
        blocks += (tokens.end - tokens.begin) * Op::blocks_a_token(work.jobs[i].rows);
        work.ends[i] = static_cast<int>(blocks);
    }
    return gpu_launch(context, kernel, {blocks, 0, true}, &work, error);
}
