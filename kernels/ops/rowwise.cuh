// What the kernels of the rowwise operations (rowwise.h) share. A block has a token, or a span of
// one, and a thread has one run of each span.
#pragma once

#include "kernels/common/line.cuh"
#include "kernels/ops/by_token.cuh"
#include "kernels/ops/rowwise.h"

// The base of an operation for by_token.cuh, whose parameters start with `rows`.
template <class Job, int Threads>
struct Rowwise : ShortKernel {
    using Parameters = Job;
    static constexpr int THREADS = Threads, SPAN = RUN * Threads;

    static int64_t blocks_a_token(const Job &, int64_t) {
        return 1;
    }

    // This thread's run in the first span.
    static DEVICE int own_col() {
        return RUN * static_cast<int>(threadIdx.x);
    }

    // The token's row of an operand. An absent one has no columns.
    static DEVICE Line input(const Job &job, const matrix &of, TokenBlock block) {
        return {of, 0, block.token, of.data ? job.rows.width : 0};
    }

    // Before the real pass it has no columns.
    static DEVICE Line output(const Job &job, TokenBlock block) {
        return {job.rows.y, 0, block.token, block.pass.is_real ? job.rows.width : 0};
    }
};
