// Multiplies one K tile with wgmma. Each of SHARES warpgroups takes its share of the group's rows.
//
// multiply() may return with wgmmas in flight. The latest PENDING commit groups then hold only this
// K tile's. A commit group cannot span a branch, so each branch commits its own. With a PENDING of
// 0, multiply() waits for them, and the other warpgroup keeps the tensor cores busy.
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
    uint32_t tile;     // the shared address of this warpgroup's, in a format that has tiles
    char *zeros;       // this warp's, in a form that needs some
    const grouped_layout &shape;
    unsigned thread; // in the warpgroup
    bool dense;      // then w is a swizzled box, and not strips
    bool scaled;     // then the tokens' scales follow it

    DEVICE Operands(const char *w, const char *x, char *zeros, const grouped_layout &shape,
                    int share, bool dense, bool scaled)
        : w(dense ? Operand<Major::k>(w) : Operand<Major::k>::unswizzled(w)), x(x, PANEL_BYTES),
          bytes(w), tile(shared_address(w) + share * shape.bytes), zeros(zeros), shape(shape),
          thread(threadIdx.x % WARPGROUP), dense(dense), scaled(scaled) {
        asm("" : "+r"(thread));
        asm("" : "+r"(tile));
    }

    DEVICE TileSource tile_source() const {
        return {static_cast<const char *>(__cvta_shared_to_generic(tile)), thread, shape};
    }

    // By `units` of 16 bytes.
    DEVICE void advance(int units) {
        bytes += 16 * units;
        tile += 16 * units;
        w.low += units;
        x.low += units;
    }
};

constexpr int COARSE_STRIP_BYTES = COARSE_STRIP * STRIP_ROW_BYTES;
constexpr int SHARE_BARRIERS = 8; // the first of the named barriers, one for each share

// For a K tile that has nothing in this share. One warp may release a stage for its whole
// warpgroup, so they must stay together, as a wgmma would have kept them.
DEVICE void skip_k_tile(int share) {
    wgmma_wait<0>();
    threads_sync(SHARE_BARRIERS + share, WARPGROUP);
}

// Gives wgmma one warpgroup's share of a K tile's weights. with_operands() calls run(issue), where
// issue(d, x, add) starts the wgmmas. Without `add`, d must be zeros all the same.
//
// This one is for strips.
template <class Format, int Tokens, bool Widens = Format::WIDENS, bool Sparse = Format::SPARSE>
struct WgmmaLoader {
    static constexpr int PENDING = 1;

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
            skip_k_tile(share);
    }
};

// This one widens a K tile in parts: one while the wgmmas of the part before it run. With few
// tokens, those are too short to be worth a second wait.
template <class Format, int Tokens, bool Sparse>
struct WgmmaLoader<Format, Tokens, true, Sparse> {
    static constexpr int PARTS = Tokens > 32 || Sparse ? 2 : 1, PENDING = PARTS;
    static constexpr int STEPS = (Sparse ? 2 : K_BLOCKS) / PARTS; // wgmmas in a part

    template <Major X, class Run>
    static DEVICE void with_operands(const Operands<X> &at, uint32_t, int, Run run) {
        typename Format::Widener tile(at.tile_source());
        run([&](auto &d, Operand<X> x, bool) {
            multiply_part<0>(d, tile, x);
            if constexpr (PARTS > 1)
                multiply_part<1>(d, tile, x.at_k_block(2));
        });
    }

    template <int Part, class Sums, Major X>
    static DEVICE void multiply_part(Sums &d, const typename Format::Widener &tile, Operand<X> x) {
        uint32_t a[STEPS][4];
        wgmma_wait<PARTS - 1>(); // for the wgmmas that last read these registers
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            tile.operand(a[step], Part * STEPS + step);
        pin(a);
        if constexpr (Sparse) {
            uint32_t places = tile.places();
            wgmma_begin();
            wgmma_sparse<Format::X, Part>(d, a[0], places, x);
        } else {
            wgmma_begin();
#pragma unroll
            for (int step = 0; step < STEPS; step++)
                wgmma<Format::X>(d, a[step], x.at_k_block(step), true);
        }
        wgmma_commit();
    }
};

// For dense weights, tiles, and strips of 64 rows, which are wgmma's 64-row operand.
template <class WeightFormat, int Tokens>
struct CoarseTile {
    using Format = WeightFormat;
    static constexpr int FEATURES = COARSE_GROUP, TOKENS = Tokens, STRIP_ROWS = COARSE_STRIP;
    static constexpr int SHARES = 2, K_SETS = 1, PANELS = 1;
    static constexpr Rows ROWS = Rows::features;
    static constexpr bool PROMOTES = Format::PROMOTES;
    static constexpr bool DEFERS_STORES = !PROMOTES; // which takes registers
    static constexpr int PENDING = PROMOTES ? 0 : WgmmaLoader<Format, Tokens>::PENDING;
    using Bits = uint32_t;
    static constexpr int COUNT = Tokens / 2; // of a thread's sums, in a panel
    using Sums = typename Format::Sum[PANELS][COUNT];

    template <Major X>
    static DEVICE void multiply(Sums &sums, const Operands<X> &at, Bits strips, int share) {
        auto run = [&](auto issue) {
            if constexpr (PROMOTES)
                promote(sums[0], at, issue);
            else
                issue(sums[0], at.x, true);
        };
        WgmmaLoader<Format, Tokens>::with_operands(at, strips, share, run);
        if constexpr (!PENDING && !PROMOTES)
            wgmma_wait<0>();
    }

  private:
    // The tensor cores keep only 14 bits of a sum of E4M3 products, so each K tile's sum is
    // promoted: added to the total in FP32, on the CUDA cores.
    template <class Issue>
    static DEVICE void promote(float (&sums)[Tokens / 2], const Operands<Major::k> &at,
                               Issue issue) {
        constexpr int AT_ONCE = (Tokens <= 128 ? Tokens : Tokens / 2) / 2; // sums
#pragma unroll
        for (int first = 0; first < Tokens / 2; first += AT_ONCE) {
            float k_tile_sums[AT_ONCE] = {};
            issue(k_tile_sums, at.x + 2 * first * 128, false);
            wgmma_wait<0>();
            pin(k_tile_sums);
            auto *scales = reinterpret_cast<const float2 *>(at.bytes + Format::MOST_BYTES) + first +
                           lane_id() % 4;
            // 2:4 has no scales, but without this branch the compiler would keep the sums twice.
            if (at.scaled) {
#pragma unroll
                for (int i = 0; i < AT_ONCE; i++) {
                    float2 two = scales[i / 4 * 4];
                    sums[first + i] = fmaf(k_tile_sums[i], i % 2 ? two.y : two.x, sums[first + i]);
                }
            } else {
#pragma unroll
                for (int i = 0; i < AT_ONCE; i++)
                    sums[first + i] += k_tile_sums[i];
            }
            pin(reinterpret_cast<float(&)[AT_ONCE]>(sums[first]));
        }
    }
};

// For square BSR blocks of 16 or 32. The tokens are the 64-row operand, and a strip sets the
// instruction's width. Many rows of strips share each load of x. Its branches limit its speed,
// so it has four warpgroups to take them side by side.
template <bsk_dtype Type, int Side, int Tokens>
struct FineTile {
    using Format = Strips<Type>;
    static constexpr bool PROMOTES = false, DEFERS_STORES = true;
    static constexpr int PENDING = 1;
    static constexpr int FEATURES = FINE_GROUP, TOKENS = Tokens, STRIP_ROWS = Side;
    static constexpr int SHARES = 4, K_SETS = 1, PANELS = Tokens / 64;
    static constexpr Rows ROWS = Rows::tokens;
    using Bits = std::conditional_t<Side == CELL_ROWS, uint64_t, uint32_t>;
    static constexpr int COUNT = FEATURES / SHARES / 2;
    using Sums = float[PANELS][COUNT];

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
            skip_k_tile(share);
            return;
        }
        auto add_square = [&](int row, int first) {
            wgmma_begin();
#pragma unroll
            for (int i = 0; i < BLOCK_STRIPS * PANELS; i++)
                wgmma<Type>(rows[i % PANELS][row],
                            (at.x + i % PANELS * PANEL_BYTES).at_k_block(first + i / PANELS),
                            strip + i / PANELS * STRIP_BYTES, true);
            wgmma_commit();
            strip = strip + BLOCK_STRIPS * STRIP_BYTES;
        };
#pragma unroll
        for (int row = 0; row < OUR_ROWS; row++) {
            if (Side == CELL_ROWS && !(ours >> K_BLOCKS * row & 0xF))
                continue;
#pragma unroll
            for (int first = 0; first < K_BLOCKS; first += BLOCK_STRIPS)
                if (ours >> (K_BLOCKS * row + first) & 1)
                    add_square(row, first);
        }
    }
};

// Where a warpgroup's panel starts, in a tile that starts at `corner`.
template <class Tile>
DEVICE Corner panel_corner(Corner corner, int share, int panel) {
    return {corner.batch, corner.token + 64 * panel,
            corner.feature + share * Tile::FEATURES / Tile::SHARES};
}
