// What the kernels around a grouped GEMM share. A block has a row, or with few rows a span of one.
// A thread has a run of neighbouring columns at a time.
#pragma once

#include "kernels/ops/grouped_gemm/gpu_pass.h"
#include "kernels/ops/quantise/codes.cuh"

constexpr int ROW_WARPS = 4, ROW_THREADS = ROW_WARPS * WARP, ROW_SPAN = RUN * ROW_THREADS;

// The choices of a row: all of one token's, or just one.
struct RowChoices {
    int job, token, slot; // of the first
    int first, count;
};

DEVICE RowChoices choices_of(const choices &choices, int row, bool by_token) {
    int first = 0;
    for (int job = 0;; job++) {
        auto [k, tokens] = choices.jobs[job];
        if (by_token && row < tokens)
            return {job, choices.first_token + row, 0, first + row * k, k};
        if (!by_token && row < tokens * k)
            return {job, choices.first_token + row / k, row % k, first + row, 1};
        row -= by_token ? tokens : tokens * k;
        first += tokens * k;
    }
}

// Of the kernels for F16, BF16 and F32 sums.
inline const kernel &kernel_for_sums(const kernel (&kernels)[3], const pass &pass) {
    return kernels[pass.sums_dtype == BSK_F16 ? 0 : pass.sums_dtype == BSK_BF16 ? 1 : 2];
}

// How a launch's blocks share some columns of each row.
struct Spans {
    int first, end; // columns
    int blocks;     // for each row

    Spans(const gpu &gpu, int rows, range cols)
        : first(static_cast<int>(cols.begin)), end(static_cast<int>(cols.end)),
          blocks(static_cast<int>(
              max64(min64(8 * gpu.multiprocessors / rows, ceil_div(end - first, ROW_SPAN)), 1))) {
    }

    grid grid_for(int64_t rows) const {
        return {rows * blocks, 0, true};
    }

    DEVICE int row() const {
        return static_cast<int>(blockIdx.x / blocks);
    }

    // Calls visit(col) with this thread's runs. A warp stays together, so some start past the end.
    template <class Visit>
    DEVICE void for_each_run(Visit visit) const {
        int start = first + static_cast<int>(blockIdx.x % blocks) * ROW_SPAN;
        for (start += warp_id() * WARP * RUN; start < end; start += blocks * ROW_SPAN)
            visit(start + lane_id() * RUN);
    }
};

// Writes some equal rows of the GEMM's x. load(col) gives their runs, with zeros past the end, and
// for_each_row(write) calls write(row) with each.
template <class Load, class ForEachRow>
DEVICE void write_gathered(const gathered &to, const Spans &spans, Load load,
                           ForEachRow for_each_row) {
    float scale = 0;
    if (dtype_is_8_bit(to.x.dtype) && to.groups == 1) {
        __shared__ uint32_t by_warp[ROW_WARPS];
        uint32_t largest = 0;
        for (int col = RUN * static_cast<int>(threadIdx.x); col < to.depth; col += ROW_SPAN)
            largest = max(largest, largest_of(load(col)));
        __syncthreads(); // it may still be in use for the block's previous row
        scale = scale_for(bits_float(largest_in_block(largest, by_warp)), largest_code(to.x.dtype));
        if (threadIdx.x == 0)
            for_each_row([&](int row) { to.scales[row] = scale; });
    }
    spans.for_each_run([&](int col) {
        bool is_inside = col < to.depth;
        Run run = is_inside ? load(col) : Run{};
        if (to.groups > 1)
            scale =
                scale_for(bits_float(largest_in_group(largest_of(run))), largest_code(to.x.dtype));
        if (!is_inside)
            return;
        auto store = [&](auto stored) {
            for_each_row([&](int row) {
                reinterpret_cast<decltype(stored) *>(
                    to.x.data)[(row * to.x.row_stride + col) / RUN] = stored;
                if (to.groups > 1 && col % SCALE_BLOCK == 0)
                    to.scales[row * to.groups + col / SCALE_BLOCK] = scale;
            });
        };
        if (to.x.dtype == BSK_F16)
            store(StoredRun<BSK_F16>::of(run));
        else if (to.x.dtype == BSK_BF16)
            store(StoredRun<BSK_BF16>::of(run));
        else
            store(codes_of(run, scale, to.x.dtype));
    });
}
