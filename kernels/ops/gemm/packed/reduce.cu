// The split-K reduction: adds up the partial sums of each split group's K chunks, in order, and
// runs the epilogue. A warp has 16 features of 16 tokens.
#include "kernels/ops/gemm/packed/stream.cuh"

namespace {

constexpr int THREADS = REDUCE_WARPS * WARP;
constexpr int AT_ONCE = 4; // K chunks that are loaded before any is used

__global__ __launch_bounds__(THREADS) void stream_reduce(const __grid_constant__ stream_work work) {
    const layout &layout = work.schedule.layout;
    int cell_rows = layout.group_rows / CELL_ROWS;
    int index = static_cast<int>(blockIdx.x) * REDUCE_WARPS + warp_id();
    int cell_row = index % cell_rows;
    int token = index / cell_rows / layout.split_k.split_groups * REDUCE_TOKENS;
    k_chunk first = layout_k_chunk(&layout, index / cell_rows % layout.split_k.split_groups);
    Corner corner = work_item_of(layout, first, token).corner;
    corner.feature += cell_row * CELL_ROWS;

    warm_icache([&](bool real_pass) {
        if (real_pass)
            wait_for_previous_kernel();
        float4 sums[2] = {};
        for (int split = 0; split < first.splits; split += AT_ONCE) {
            float4 loaded[2 * AT_ONCE];
#pragma unroll
            for (int i = 0; i < 2 * AT_ONCE; i++)
                loaded[i] =
                    real_pass && split + i / 2 < first.splits && has_tokens(work, token + i % 2 * 8)
                        ? __ldcg(partials_at(work, first.slot + split + i / 2, cell_row, token) +
                                 i % 2 * WARP)
                        : float4{};
#pragma unroll
            for (int i = 0; i < 2 * AT_ONCE; i++)
                add_partials(sums[i % 2], loaded[i], work.integers);
        }
        finish<8, true>(work, corner.moved<Rows::features>(real_pass ? 0 : NO_FEATURE, 0),
                        [&](int k) { return sums[k]; });
    });
}

const kernel kernels[] = {kernel_of(stream_reduce, THREADS)};

} // namespace

const kernel_set stream_reduce_kernels = {kernels, COUNT_OF(kernels), false};
