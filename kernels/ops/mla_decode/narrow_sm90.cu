// The narrow decode (narrow.cuh) on Hopper: wgmma, two stages, and TMA where the cache allows it.
#include "kernels/common/wgmma.cuh"
#include "kernels/ops/mla_decode/boxes.cuh"
#include "kernels/ops/mla_decode/feed.cuh"

namespace {

struct Hopper {
    static constexpr int STAGES = 2;
    static constexpr int SHARED_BYTES = SM90_SHARED_BYTES;

    static DEVICE void take_registers() {
        registers_grow<248>();
    }

    static DEVICE void give_registers() {
        registers_shrink<128>();
    }

    static DEVICE void fence() {
        fence_async_reads();
    }

    template <class... Sums>
    static DEVICE void begin(Sums &...d) {
        (pin(d), ...);
        wgmma_begin();
    }

    // Adds these panels' share of the logits to `d`, between begin() and finish().
    template <bsk_dtype Type, int Count, int Rows>
    static DEVICE void score(float (&d)[Count], const Tile &tile, const Panels<Rows> &q, int first,
                             int panels) {
        Operand<Major::k> keys(tile.panel);
        Operand<Major::k> queries(q.panel);
#pragma unroll
        for (int k = 4 * first; k < 4 * (first + panels); k++)
            wgmma<Type>(d, (keys + k / 4 * sizeof tile.panel[0]).at_k_block(k % 4),
                        (queries + k / 4 * sizeof q.panel[0]).at_k_block(k % 4), true);
    }

    template <class... Sums>
    static DEVICE void finish(Sums &...d) {
        wgmma_commit();
        wgmma_wait<0>();
        (pin(d), ...);
    }

    template <bsk_dtype Type, int Count, int Weightings, int Bytes>
    static DEVICE void accumulate(float (&d)[ROPE_PANEL][Count], const Tile &tile,
                                  const char (&weights)[Weightings][Bytes]) {
        Operand<Major::mn> values(tile.panel);
        Operand<Major::k> first(weights);
        begin(d);
#pragma unroll
        for (int k = 0; k < MLA_TILE / 16; k++)
#pragma unroll
            for (int p = 0; p < ROPE_PANEL; p++)
                wgmma<Type>(d[p], (values + p * sizeof tile.panel[0]).at_k_block(k),
                            (first + p * Weightings / ROPE_PANEL * Bytes).at_k_block(k), true);
        finish(d);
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
    using Attention = NarrowAttention<Hopper, Type, MLA_16BIT, Rows, false>;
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
    return kernel_of(mla_narrow_tma<Type, Rows>, TMA_THREADS,
                     sizeof(NarrowShared<Rows, Hopper::STAGES, MLA_16BIT>),
                     mla_kernel_key({Type, MLA_16BIT, Rows, true}));
}

#define FEEDS(type, rows) NARROW_KERNELS(Hopper, type, rows), tma_kernel<type, rows>()

const kernel kernels[] = {FEEDS(BSK_F16, 16), FEEDS(BSK_F16, 32), FEEDS(BSK_BF16, 16),
                          FEEDS(BSK_BF16, 32)};

} // namespace

const kernel_set mla_sm90_kernels = {kernels, COUNT_OF(kernels), true};
