// Multiplies one K tile with wgmma. Each of SHARES warpgroups takes its share of the group's rows.
//
// If a tile OVERLAPS, multiply() returns with wgmmas in flight, and the latest commit group holds
// only this K tile's. A commit group cannot span a branch, so each branch commits its own.
// Otherwise multiply() waits for them, and the other warpgroup keeps the tensor cores busy.
//
// A warpgroup's sums are PANELS panels, each spanning 64 along the ROWS axis.
#pragma once

#include "kernels/common/epilogue.cuh"
#include "kernels/common/wgmma.cuh"
#include "kernels/formats/traits.cuh"

// Where the operands of a ring's current stage are. A K tile's speed is that of its longest chain
// of instructions, so these are carried along rather than worked out from the stage's number.
template <Major X>
struct Operands {
    Operand<Major::k> w;
    Operand<X> x;
    const char *bytes; // of w
    int thread, quad;  // in the warpgroup
    bool dense;        // then w is a swizzled box, and not strips
    bool scaled;       // then the tokens' scales follow it

    DEVICE Operands(const char *w, const char *x, bool dense, bool scaled)
        : w(dense ? Operand<Major::k>(w) : Operand<Major::k>::unswizzled(w)), x(x, PANEL_BYTES),
          bytes(w), thread(threadIdx.x % WARPGROUP), quad(thread / 4), dense(dense),
          scaled(scaled) {
        asm("" : "+r"(thread));
        asm("" : "+r"(quad));
    }

    // By `units` of 16 bytes.
    DEVICE void advance(int units) {
        bytes += 16 * units;
        w.low += units;
        x.low += units;
    }
};

constexpr int COARSE_STRIP_BYTES = COARSE_STRIP * STRIP_ROW_BYTES;

// Gives wgmma one warpgroup's share of a K tile's weights. with_operands() calls run(issue), where
// issue(d, x, add) starts the wgmmas. Without `add`, d must be zeros all the same.
//
// This one is for strips. A format with tiles of its own specialises it.
template <class Format>
struct WgmmaLoader {
    template <Major X, class Run>
    static DEVICE void with_operands(const Operands<X> &at, uint32_t bits, int share, Run run) {
        constexpr uint32_t ALL = (1 << K_BLOCKS) - 1;
        uint32_t strips = uniform(static_cast<int>(bits));
        uint32_t k_blocks = share ? strips >> K_BLOCKS : strips & ALL;
        uint32_t stride = at.dense ? STRIP_ROW_BYTES : COARSE_STRIP_BYTES;
        auto first = at.w + share * __popc(strips & ALL) * COARSE_STRIP_BYTES;
        if (k_blocks == ALL)
            run([&](auto &d, Operand<X> x, bool add) {
                wgmma_begin();
#pragma unroll
                for (int k_block = 0; k_block < K_BLOCKS; k_block++)
                    wgmma<Format::X>(d, first + k_block * stride, x.at_k_block(k_block),
                                     add || k_block > 0);
                wgmma_commit();
            });
        else if (k_blocks)
            run([&](auto &d, Operand<X> x, bool) {
                auto strip = first;
#pragma unroll 1
                for (uint32_t rest = k_blocks; rest; rest &= rest - 1, strip = strip + stride) {
                    wgmma_begin();
                    wgmma<Format::X>(d, strip, x.at_k_block(__ffs(static_cast<int>(rest)) - 1),
                                     true);
                    wgmma_commit();
                }
            });
        else
            wgmma_wait<0>();
    }
};

// One of the `Words` that lie from `offset` on, in a warpgroup's whole tile.
template <class Format, class Words, Major X>
DEVICE Words tile_words(const Operands<X> &at, int share, int offset, int index) {
    return reinterpret_cast<const Words *>(at.bytes + share * Format::TILE_BYTES + offset)[index];
}

// For dense weights, tiles, and strips of 64 rows, which are wgmma's 64-row operand.
template <class WeightFormat, int Tokens>
struct CoarseTile {
    using Format = WeightFormat;
    static constexpr int FEATURES = COARSE_GROUP, TOKENS = Tokens, STRIP_ROWS = COARSE_STRIP;
    static constexpr int SHARES = 2, PANELS = 1;
    static constexpr Rows ROWS = Rows::features;
    static constexpr bool PROMOTES = Format::W == BSK_E4M3;
    static constexpr bool OVERLAPS = !Format::SPARSE && !PROMOTES;
    using Bits = uint32_t;
    using Sums = typename Format::Sum[PANELS][Tokens / 2];

    template <Major X>
    static DEVICE void multiply(Sums &sums, const Operands<X> &at, Bits strips, int share) {
        auto run = [&](auto issue) {
            if constexpr (PROMOTES)
                promote(sums[0], at, issue);
            else
                issue(sums[0], at.x, true);
        };
        WgmmaLoader<Format>::with_operands(at, strips, share, run);
        if constexpr (!OVERLAPS && !PROMOTES)
            wgmma_wait<0>();
    }

  private:
    // The tensor cores keep only 14 bits of a sum of E4M3 products, so each K tile's sum is
    // promoted: added to the total in FP32, on the CUDA cores.
    template <class Issue>
    static DEVICE void promote(float (&sums)[Tokens / 2], const Operands<Major::k> &at,
                               Issue issue) {
        constexpr int COUNT = Tokens < 64 ? Tokens / 2 : Tokens / 4; // as many as fit in registers
#pragma unroll
        for (int first = 0; first < Tokens / 2; first += COUNT) {
            float k_tile_sums[COUNT] = {};
            issue(k_tile_sums, at.x + 2 * first * 128, false);
            wgmma_wait<0>();
            pin(k_tile_sums);
            auto *scales = reinterpret_cast<const float2 *>(at.bytes + Format::MOST_BYTES) + first +
                           lane_id() % 4;
            // 2:4 has no scales, but without this branch the compiler would keep the sums twice.
            if (at.scaled) {
#pragma unroll
                for (int i = 0; i < COUNT; i++) {
                    float2 two = scales[i / 4 * 4];
                    sums[first + i] = fmaf(k_tile_sums[i], i % 2 ? two.y : two.x, sums[first + i]);
                }
            } else {
#pragma unroll
                for (int i = 0; i < COUNT; i++)
                    sums[first + i] += k_tile_sums[i];
            }
            pin(reinterpret_cast<float(&)[COUNT]>(sums[first]));
        }
    }
};

// For square BSR blocks of 16 or 32. The tokens are the 64-row operand, and a strip sets the
// instruction's width. Many rows of strips share each load of x. Its branches limit its speed.
template <bsk_dtype Type, int Side, int Tokens, int Shares>
struct FineTile {
    using Format = Strips<Type>;
    static constexpr bool PROMOTES = false, OVERLAPS = true;
    static constexpr int FEATURES = FINE_GROUP, TOKENS = Tokens, STRIP_ROWS = Side;
    static constexpr int SHARES = Shares, PANELS = Tokens / 64;
    static constexpr Rows ROWS = Rows::tokens;
    using Bits = std::conditional_t<Side == CELL_ROWS, uint64_t, uint32_t>;
    using Sums = float[PANELS][FEATURES / SHARES / 2];

    template <Major X>
    static DEVICE void multiply(Sums &sums, const Operands<X> &at, Bits bits, int share) {
        constexpr int STRIP_BYTES = Side * STRIP_COLS * 2;
        constexpr int OUR_ROWS = FEATURES / SHARES / Side;
        constexpr int BITS = OUR_ROWS * K_BLOCKS;
        constexpr int BLOCK_STRIPS = Side / STRIP_COLS;
        Bits strips = __shfl_sync(ALL_LANES, bits, 0);
        uint32_t ours = (strips >> share * BITS) & ((uint64_t{1} << BITS) - 1);
        auto strip = at.w + count_bits(strips & ((Bits{1} << share * BITS) - 1)) * STRIP_BYTES;
        auto &rows = reinterpret_cast<float(&)[PANELS][OUR_ROWS][Side / 2]>(sums);
        if (!ours) {
            wgmma_wait<0>();
            return;
        }
#pragma unroll
        for (int row = 0; row < OUR_ROWS; row++) {
            if (!(ours >> K_BLOCKS * row & 0xF))
                continue;
#pragma unroll
            for (int first = 0; first < K_BLOCKS; first += BLOCK_STRIPS) {
                if (!(ours >> (K_BLOCKS * row + first) & 1))
                    continue;
                wgmma_begin();
#pragma unroll
                for (int i = 0; i < BLOCK_STRIPS * PANELS; i++)
                    wgmma<Type>(rows[i % PANELS][row],
                                (at.x + i % PANELS * PANEL_BYTES).at_k_block(first + i / PANELS),
                                strip + i / PANELS * STRIP_BYTES, true);
                wgmma_commit();
                strip = strip + BLOCK_STRIPS * STRIP_BYTES;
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
