// The split-K reduction: adds up the partial sums of each split group's K chunks, in order, and
// runs the epilogue. A thread has four features of one token.
#include "kernels/ops/gemm/packed/reduce.h"
#include "kernels/ops/gemm/packed/stream_sums.cuh"

namespace {

constexpr int AT_ONCE = 8; // K chunks that are loaded before any is used

__global__
__launch_bounds__(REDUCE_THREADS) void stream_reduce(const __grid_constant__ stream_work work) {
    const layout &layout = work.schedule.layout;
    int block = static_cast<int>(blockIdx.x);
    Share share(work, layout.group_rows, REDUCE_THREADS);
    int token = block / layout.split_k.split_groups * share.step + share.token;
    k_chunk first = layout_k_chunk(&layout, block % layout.split_k.split_groups);
    Corner at = work_item_of(work, first, token).corner;
    let_next_kernel_start();

    warm_icache([&](bool real_pass) {
        if (real_pass)
            wait_for_previous_kernel();
        auto add_up = [&](float4(&sums)[1], int) {
            sums[0] = {};
            for (int split = 0; split < first.splits; split += AT_ONCE) {
                float4 loaded[AT_ONCE];
#pragma unroll
                for (int i = 0; i < AT_ONCE; i++)
                    loaded[i] = real_pass && split + i < first.splits
                                    ? __ldcg(partials_at(work, first.slot + split + i, token,
                                                         share.feature))
                                    : float4{};
#pragma unroll
                for (float4 terms : loaded)
                    add_partials(sums[0], terms, work.integers);
            }
        };
        finish<1, true>(work, at.moved<Rows::features>(real_pass ? share.feature : NO_FEATURE, 0),
                        1, min(token + 1, work.tokens), work.integers, add_up);
    });
}

const kernel kernels[] = {kernel_of(stream_reduce, REDUCE_THREADS)};

} // namespace

const kernel_set stream_reduce_kernels = {kernels, COUNT_OF(kernels), false};

// The split groups' K chunks come first, and all lie in the first part.
bool stream_reduce_launch(const gpu_context *context, const stream_work *work, error *error) {
    const layout &layout = work->schedule.layout;
    int64_t blocks = layout.split_k.split_groups *
                     ceil_div(work->tokens, 4 * REDUCE_THREADS / layout.group_rows);
    return work->items != ITEMS_ARE_K_CHUNKS || work->first || !blocks ||
           gpu_launch(context, kernels, {blocks, 0, true}, work, error);
}
