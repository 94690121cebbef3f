// The narrow decode (narrow.cuh) on Hopper. A 16-bit cache has wgmma, and TMA if its pages allow.
#include "kernels/common/wgmma.cuh"
#include "kernels/ops/mla_decode/boxes.cuh"
#include "kernels/ops/mla_decode/feed.cuh"

namespace {

struct Hopper : PlainEngine {
    static constexpr int STAGES = 2;

    static DEVICE void take_registers() {
        registers_grow<248>();
    }

    static DEVICE void give_registers() {
        registers_shrink<128>();
    }

    static DEVICE void fence() {
        fence_async_reads();
    }

    template <class Sums, class Issue>
    static DEVICE void multiply(Sums &d, Issue issue) {
        pin(d);
        wgmma_begin();
        issue();
        wgmma_commit();
        wgmma_wait<0>();
        pin(d);
    }

    template <bsk_dtype Type, int Count, int Rows>
    static DEVICE void score(float (&d)[Count], const Tile &tile, const Panels<Rows> &q) {
        Operand<Major::k> keys(tile.panel);
        Operand<Major::k> queries(q.panel);
        multiply(d, [&] {
#pragma unroll
            for (int k = 0; k < 4 * PANELS; k++)
                wgmma<Type>(d, (keys + k / 4 * sizeof tile.panel[0]).at_k_block(k % 4),
                            (queries + k / 4 * sizeof q.panel[0]).at_k_block(k % 4), true);
        });
    }

    template <bsk_dtype Type, int Count, int Bytes>
    static DEVICE void accumulate(float (&d)[ROPE_PANEL][Count], const Tile &tile,
                                  const char (&weights)[1][Bytes]) {
        Operand<Major::mn> values(tile.panel);
        Operand<Major::k> shares(weights);
        multiply(d, [&] {
#pragma unroll
            for (int k = 0; k < MLA_TILE / 16; k++)
#pragma unroll
                for (int p = 0; p < ROPE_PANEL; p++)
                    wgmma<Type>(d[p], (values + p * sizeof tile.panel[0]).at_k_block(k),
                                shares.at_k_block(k), true);
        });
    }

    template <int Count>
    static DEVICE void store_transposed(char *to, const uint32_t (&pairs)[Count]) {
        int chunk = static_cast<int>(threadIdx.x / WARP % 4) * 2 + lane_id() / 8 % 2;
        uint32_t first = shared_address(to) + swizzled(lane_id() / 16 * 8 + lane_id() % 8, chunk);
#pragma unroll
        for (int i = 0; i < Count / 4; i++)
            store_matrices<true>(first + i * 16 * 128, &pairs[4 * i]);
    }
};

template <class Shared>
DEVICE void feed_by_tma(const mla_mapped_work &p, Shared &shared) {
    Cursor<Hopper::STAGES> cursor;
    for (TileWalk walk(p.work); !walk.done(); walk.advance(p.work), cursor.advance()) {
        mla_slot slot = mla_check_entry(&p.work.decode, walk.segment.sequence,
                                        entry_of_run(p, walk.segment, walk.tile), p.work.status);
        Barrier &full = shared.pipeline.full[cursor.stage];
        shared.pipeline.wait_empty(cursor);
        if (lane_id() == 0)
            arrive_expecting(full, sizeof(Tile));
        if (has_run(p))
#pragma unroll
            for (int panel = 0; panel < PANELS; panel++)
                box_load(run_in(p, shared.tiles[cursor.stage], panel),
                         map_of(p.cache, panel == ROPE_PANEL), box_at(panel, slot), full,
                         Keep::least);
        __syncwarp();
    }
}

constexpr int TMA_THREADS = WARPGROUP + WARP;

template <bsk_dtype Type, int Rows>
__global__ __launch_bounds__(TMA_THREADS,
                             1) void mla_narrow_tma(const __grid_constant__ mla_mapped_work p) {
    using Attention = NarrowAttention<Hopper, Type, Rows, false>;
    auto &shared = shared_memory<typename Attention::Shared>();
    if (threadIdx.x == 0) {
        map_prefetch(p.cache.latent.map);
        map_prefetch(p.cache.rope.map);
        shared.pipeline.init(1, 4);
    }
    publish_barriers();
    wait_for_schedule(p.work);
    if (warp_id() < 4)
        Attention(p.work, shared).run();
    else
        feed_by_tma(p, shared);
}

template <bsk_dtype Type, int Rows>
kernel tma_kernel() noexcept {
    return kernel_of(mla_narrow_tma<Type, Rows>, TMA_THREADS, sizeof(NarrowShared<Hopper, Rows>),
                     mla_kernel_key({Type, MLA_16BIT, Rows, true}));
}

// TMA copies each run of tokens that are neighbours in the cache.
template <mla_format Format>
struct HopperCodes : CodeEngine<Format, 2> {
    static constexpr int SHARED_BYTES = SM90_SHARED_BYTES / mla_narrow_blocks(Format) - 1024;

    static DEVICE void copy(CodeTile<Format> &tile, const char *const (&from)[2], Barrier &full) {
        constexpr int BYTES = CodeTile<Format>::TOKEN_BYTES;
        __syncwarp();
        if (lane_id() == 0)
            arrive_expecting(full, sizeof tile.tokens);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            bool starts = from_lane(from[half], max(lane_id() - 1, 0)) + BYTES != from[half];
            uint64_t ends = __ballot_sync(ALL_LANES, starts) | uint64_t{1} << WARP;
            if (starts)
                bulk_load(tile.tokens[half * WARP + lane_id()], from[half],
                          __ffsll(static_cast<int64_t>(ends >> lane_id() >> 1)) * BYTES, full);
        }
        __syncwarp();
    }
};

using Fp8 = HopperCodes<MLA_FP8>;
using Nvfp4 = HopperCodes<MLA_NVFP4>;

#define PLAIN_KERNELS(rows)                                                                        \
    NARROW_KERNELS(SM90_SHARED_BYTES, Hopper, rows), tma_kernel<BSK_F16, rows>(),                  \
        tma_kernel<BSK_BF16, rows>()

const kernel kernels[] = {PLAIN_KERNELS(16), PLAIN_KERNELS(32),
                          NARROW_KERNELS(Fp8::SHARED_BYTES, Fp8, 16),
                          NARROW_KERNELS(Nvfp4::SHARED_BYTES, Nvfp4, 16)};

} // namespace

const kernel_set mla_sm90_kernels = {kernels, COUNT_OF(kernels), true};
