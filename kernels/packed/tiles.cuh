// A step's arithmetic on Hopper. Each of SHARES warpgroups takes its share of the group's rows.
//
// multiply() leaves only this step's wgmmas in the latest group. A group cannot span a branch, so
// each branch has its own. A warpgroup's sums are PANELS panels, each with 64 of the ROWS axis.
#pragma once

#include "kernels/common/epilogue.cuh"
#include "kernels/common/wgmma.cuh"
#include "kernels/packed/layout.h"

#include <type_traits>

constexpr int PANEL_BYTES = 64 * STEP_COLS * 2; // 64 tokens of one step

// Where the operands of a ring's current stage are. A step's speed is that of its longest chain of
// instructions, so these are carried along rather than worked out from the stage's number.
template <Major X>
struct Operands {
    Operand<Major::k> w;
    Operand<X> x;
    bool dense; // then w is a swizzled box, and not strips

    DEVICE Operands(const char *w, const char *x, bool dense)
        : w(dense ? Operand<Major::k>(w) : Operand<Major::k>::unswizzled(w)), x(x, PANEL_BYTES),
          dense(dense) {
    }

    // To `stage`, from the one before it.
    DEVICE void advance(int stage, int stages, int stage_bytes) {
        uint32_t units = (stage ? 1 : 1 - stages) * (stage_bytes / 16);
        w.low += units;
        x.low += units;
    }
};

// For dense weights and strips of 64 rows, which are wgmma's 64-row operand.
template <int Tokens>
struct CoarseTile {
    static constexpr int FEATURES = COARSE_GROUP, TOKENS = Tokens, STRIP_ROWS = COARSE_STRIP;
    static constexpr int SHARES = 2, PANELS = 1;
    static constexpr Rows ROWS = Rows::features;
    using Strips = uint32_t;
    using Sums = float[PANELS][Tokens / 2];

    template <bsk_dtype Type, Major X>
    static DEVICE void multiply(Sums &sums, const Operands<X> &at, Strips bits, int share) {
        uint32_t strips = uniform(static_cast<int>(bits));
        constexpr int STRIP_BYTES = STRIP_ROWS * STRIP_COLS * 2;
        constexpr uint32_t ALL = (1 << STEP_SLICES) - 1;
        uint32_t slices = share ? strips >> STEP_SLICES : strips & ALL;
        uint32_t stride = at.dense ? 2 * STRIP_COLS : STRIP_BYTES;
        auto strip = at.w + share * __popc(strips & ALL) * STRIP_BYTES;
        if (slices == ALL) {
            wgmma_begin();
#pragma unroll
            for (int slice = 0; slice < STEP_SLICES; slice++)
                wgmma<Type>(sums[0], strip + slice * stride, at.x.at_step(slice), true);
            wgmma_commit();
        } else if (slices) {
#pragma unroll 1
            for (; slices; slices &= slices - 1, strip = strip + stride) {
                wgmma_begin();
                wgmma<Type>(sums[0], strip, at.x.at_step(__ffs(static_cast<int>(slices)) - 1),
                            true);
                wgmma_commit();
            }
        } else {
            wgmma_wait<0>();
        }
    }
};

// For square blocks of 16 or 32. The tokens are the 64-row operand, and a strip sets the
// instruction's width. Many rows of strips share each load of x. Its speed is that of its branches.
template <int Side, int Tokens, int Shares>
struct FineTile {
    static constexpr int FEATURES = FINE_GROUP, TOKENS = Tokens, STRIP_ROWS = Side;
    static constexpr int SHARES = Shares, PANELS = Tokens / 64;
    static constexpr Rows ROWS = Rows::tokens;
    using Strips = std::conditional_t<Side == CELL_ROWS, uint64_t, uint32_t>;
    using Sums = float[PANELS][FEATURES / SHARES / 2];

    template <bsk_dtype Type, Major X>
    static DEVICE void multiply(Sums &sums, const Operands<X> &at, Strips bits, int share) {
        constexpr int STRIP_BYTES = Side * STRIP_COLS * 2;
        constexpr int OUR_ROWS = FEATURES / SHARES / Side;
        constexpr int BITS = OUR_ROWS * STEP_SLICES;
        constexpr int SLICES = Side / STRIP_COLS; // of a block
        Strips strips = __shfl_sync(ALL_LANES, bits, 0);
        uint32_t ours = (strips >> share * BITS) & ((uint64_t{1} << BITS) - 1);
        auto strip = at.w + count_bits(strips & ((Strips{1} << share * BITS) - 1)) * STRIP_BYTES;
        auto &rows = reinterpret_cast<float(&)[PANELS][OUR_ROWS][Side / 2]>(sums);
        if (!ours) {
            wgmma_wait<0>();
            return;
        }
#pragma unroll
        for (int row = 0; row < OUR_ROWS; row++) {
            if (!(ours >> STEP_SLICES * row & 0xF))
                continue;
#pragma unroll
            for (int first = 0; first < STEP_SLICES; first += SLICES) {
                if (!(ours >> (STEP_SLICES * row + first) & 1))
                    continue;
                wgmma_begin();
#pragma unroll
                for (int i = 0; i < SLICES * PANELS; i++)
                    wgmma<Type>(rows[i % PANELS][row],
                                (at.x + i % PANELS * PANEL_BYTES).at_step(first + i / PANELS),
                                strip + i / PANELS * STRIP_BYTES, true);
                wgmma_commit();
                strip = strip + SLICES * STRIP_BYTES;
            }
        }
    }
};

// Where a warpgroup's panel starts, in a tile that starts at `corner`.
template <class Tile>
DEVICE Corner panel_corner(Corner corner, int share, int panel) {
    return {corner.batch, corner.token + 64 * panel,
            corner.feature + share * Tile::FEATURES / Tile::SHARES};
}
