// Adds up the pieces of each split group, in order, and runs the epilogue. A warp has 16
// features of 16 tokens.
#include "kernels/ops/gemm/packed/stream.cuh"

namespace {

constexpr int THREADS = MERGE_WARPS * WARP;
constexpr int AT_ONCE = 4; // pieces that are loaded before any is used

__global__ __launch_bounds__(THREADS) void stream_merge(const __grid_constant__ stream_work work) {
    const layout &layout = work.plan.layout;
    int cell_rows = layout.group_rows / CELL_ROWS;
    int index = static_cast<int>(blockIdx.x) * MERGE_WARPS + warp_id();
    int cell_row = index % cell_rows;
    int token = index / cell_rows / layout.cut.split_groups * MERGE_TOKENS;
    piece first = layout_piece(&layout, index / cell_rows % layout.cut.split_groups);
    Corner corner = errand_of(layout, first, token).corner;
    corner.feature += cell_row * CELL_ROWS;

    rehearse([&](bool earnest) {
        if (earnest)
            wait_for_last_kernel();
        float4 sums[2] = {};
        for (int way = 0; way < first.ways; way += AT_ONCE) {
            float4 loaded[2 * AT_ONCE];
#pragma unroll
            for (int i = 0; i < 2 * AT_ONCE; i++)
                loaded[i] =
                    earnest && way + i / 2 < first.ways && has_tokens(work, token + i % 2 * 8)
                        ? __ldcg(partials_at(work, first.slot + way + i / 2, cell_row, token) +
                                 i % 2 * WARP)
                        : float4{};
#pragma unroll
            for (int i = 0; i < 2 * AT_ONCE; i++)
                add_partials(sums[i % 2], loaded[i], work.integers);
        }
        finish<8, true>(work, corner.moved<Rows::features>(earnest ? 0 : NO_FEATURE, 0),
                        [&](int k) { return sums[k]; });
    });
}

const kernel kernels[] = {kernel_of(stream_merge, THREADS)};

} // namespace

const kernel_set stream_merge_kernels = {kernels, COUNT_OF(kernels), false};
