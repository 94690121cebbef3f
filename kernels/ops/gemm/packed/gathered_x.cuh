// Copies a K tile of x into shared memory, from several sources, with one warp.
//
// A barrier that the copies complete hands them to wgmma with no proxy fence, as in CUTLASS's
// cp.async main loops.
#pragma once

#include "kernels/common/barrier.cuh"
#include "kernels/ops/gemm/packed/stream.cuh"

// Eight lanes copy a token's 128 bytes, so a pass of the warp takes four tokens.
template <class Format, int Tokens>
class GatheredX {
  public:
    DEVICE GatheredX(const stream_work &work, const WorkItem &item, int depth) : depth(depth) {
#pragma unroll
        for (int first = 0; first < Tokens; first += WARP) {
            TokenRow own =
                token_row(work, item.corner.batch, item.corner.token + first + lane_id());
#pragma unroll
            for (int token = first; token < min(first + WARP, Tokens); token += PASS_TOKENS)
                rows[token / PASS_TOKENS] = from_lane(own.data, token % WARP + lane_id() / 8);
        }
    }

    // From column `first` on. It counts as one arrival at `full`, once it has landed.
    DEVICE void copy(int first, char *to, Barrier &full) const {
        int offset = first * SIZE + lane_id() % 8 * 16;
        uint32_t own = shared_address(to) + swizzled(lane_id() / 8, lane_id() % 8);
        auto copy_each = [&](int from, int bytes) {
#pragma unroll
            for (int pass = 0; pass < Tokens / PASS_TOKENS; pass++)
                if (rows[pass])
                    copy_async((own ^ pass % 2 * 64) + pass * PASS_TOKENS * 128, rows[pass] + from,
                               bytes);
        };
        if (first + 128 / SIZE <= depth) // a copy of a known size takes far fewer instructions
            copy_each(offset, 16);
        else
            copy_each(offset < depth * SIZE ? offset : 0, max(min(depth * SIZE - offset, 16), 0));
        full.expect_copies();
        full.arrive_as_warp();
    }

  private:
    static constexpr int SIZE = dtype_size(Format::X), PASS_TOKENS = WARP / 8;

    const char *rows[Tokens / PASS_TOKENS];
    int depth;
};
