// The tile (tiles.cuh) for the scattered forms whose K tiles are expanded in registers.
//
// Expanding is a long chain of latencies, so with few tokens two K tiles are in flight at once.
// Either each warp takes both, or two sets of warps take one each. The even and the odd K tiles
// have sums of their own until the end, so both ways give the same bits.
#pragma once

#include "kernels/ops/gemm/packed/tiles.cuh"
#include "kernels/ops/gemm/packed/work.h"

template <class Format, int Tokens, int KSets = 1>
struct ScatteredTile : CoarseTile<Format, Tokens> {
    static constexpr int PENDING = 1, K_SETS = KSets;
    using Sums = typename ScatteredTile::CoarseTile::Sums;

    // A wide bitmap tile hides its expansion only just, behind the other warpgroup's wgmmas. So it
    // wants every register, and the two take turns, or they could fall into step.
    static constexpr bool PING_PONG = Format::SCATTERED == BITMAP && Tokens > GEMM_FEW_TOKENS;
    static constexpr bool DEFERS_STORES = !PING_PONG;

    template <Major X>
    static DEVICE void multiply(Sums &sums, const Operands<X> &at, uint32_t strips, int share) {
        if (PING_PONG && share == 1)
            threads_arrive(SHARE_BARRIERS, 2 * WARPGROUP);
        typename Format::Expander k_tile(source_of(at, strips, share, 0));
        uint32_t a[K_BLOCKS][4];
        wgmma_wait<0>(); // for the wgmmas that last read these registers
        k_tile.expand(a);
        pin(a);
        if (PING_PONG)
            threads_sync(SHARE_BARRIERS + share, 2 * WARPGROUP);
        issue(sums, a, at.x);
        if (PING_PONG && share == 0)
            threads_arrive(SHARE_BARRIERS + 1, 2 * WARPGROUP);
    }

    // This K tile, and one that lies `step` units on. With a step of 0 there is no second. It calls
    // release() once the K tiles before them are done with.
    template <class Release>
    static DEVICE void multiply_two(Sums &even, Sums &odd, const Operands<Major::k> &at, int step,
                                    uint32_t strips, uint32_t next_strips, int share,
                                    Release release) {
        typename Format::Expander first(source_of(at, strips, share, 0));
        typename Format::Expander second(source_of(at, next_strips, share, step));
        uint32_t a[2][K_BLOCKS][4];
        wgmma_wait<0>();
        release();
        first.expand(a[0]);
        second.expand(a[1]);
        pin(a);
        issue(even, a[0], at.x);
        if (step)
            issue(odd, a[1], at.x + 16 * step);
    }

  private:
    template <Major X>
    static DEVICE ScatteredSource source_of(const Operands<X> &at, uint32_t strips, int share,
                                            int units) {
        return {at.bytes + 16 * units, sized_k_tile_bytes(strips), share * WARPGROUP + at.thread,
                at.zeros};
    }

    template <Major X>
    static DEVICE void issue(Sums &sums, const uint32_t (&a)[K_BLOCKS][4], Operand<X> x) {
        wgmma_begin();
#pragma unroll
        for (int k_block = 0; k_block < K_BLOCKS; k_block++)
            wgmma<Format::X>(sums[0], a[k_block], x.at_k_block(k_block), true);
        wgmma_commit();
    }
};
