// The persistent kernel: GEMM with many tokens on Hopper.
//
// A cluster claims one part (tile_schedule.h) at a time, and each of its blocks computes one output
// tile of it, a K tile at a time. Blocks with the same group share its strips by multicast, and
// blocks with the same tokens share x. A coarse tile comes in several widths, so that a launch can
// choose one whose tiles fill the card.
//
//   dispatcher  one warp of block 0: claims the next part and posts it to the cluster
//   producers   a warp each for this block's share of a K tile's strips, of its x, and any scales
//   consumers   two warpgroups, half a tile each: wgmma, epilogue, and the previous part's stores
#pragma once

#include "kernels/common/cluster.cuh"
#include "kernels/common/deferred_store.cuh"
#include "kernels/ops/gemm/packed/k_tile_reader.cuh"
#include "kernels/ops/gemm/packed/k_tile_scale.cuh"
#include "kernels/ops/gemm/packed/parts.cuh"
#include "kernels/ops/gemm/packed/tiles.cuh"

#include <algorithm>

template <class Tile, Major X>
class Persistent {
  public:
    using Format = typename Tile::Format;
    static constexpr int CONSUMERS = Tile::SHARES;
    static constexpr int THREADS = (1 + CONSUMERS) * WARPGROUP;

    // A tile that PROMOTES has no registers to defer its stores, so all of its boxes are staged.
    static constexpr int BOXES = Format::SPARSE || CONSUMERS > 2 ? 1
                                 : Tile::PROMOTES ? (Tile::TOKENS + OUT_BOX - 1) / OUT_BOX
                                                  : 2;

    struct Stage {
        char w[k_tile_room(Format::W, Format::TILE_BYTES)];
        char x[Tile::TOKENS * 128];
    };

    static constexpr int ZEROS_BYTES = 4 * CONSUMERS * Format::ZEROS_BYTES;
    static constexpr int STAGES = std::min<size_t>(
        (SM90_SHARED_BYTES - 1024 - CONSUMERS * sizeof(OutStaging<BOXES>) - ZEROS_BYTES) /
            sizeof(Stage),
        12);

    struct Shared {
        Stage stages[STAGES];
        OutStaging<BOXES> staging[CONSUMERS];
        typename Tile::Bits strips[STAGES];
        Pipeline<STAGES> pipeline;
        ClusterBroadcast<part> next_part;
        uint4 zeros[ZEROS_BYTES / 16 + 1];
    };
    static_assert(sizeof(Stage) % 1024 == 0 && sizeof(Shared) <= SM90_SHARED_BYTES);

    DEVICE explicit Persistent(const persistent_work &p) : p(p), shared(shared_memory<Shared>()) {
    }

    DEVICE void run() {
        if (threadIdx.x == 0) {
            map_prefetch(p.x.map);
            int producers = 2 + has_k_tile_scales();
            shared.pipeline.init(producers, CONSUMERS * p.blocks);
            shared.next_part.init((producers + CONSUMERS * 4) * p.blocks);
        }
        if (threadIdx.x == WARP && p.y_maps)
            map_prefetch(p.y.map);
        publish_barriers();
        let_next_kernel_start();

        int warp = warp_id();
        if (warp != 0 && warp != 2) // the weights never change, so their loads go ahead
            wait_for_previous_kernel();
        if (warp < 4) {
            registers_shrink<PRODUCER_REGISTERS>();
            if (warp == 0)
                produce<false>([this](auto... what) { load_w(what...); });
            else if (warp == 1)
                produce<false>([this](auto... what) { load_x(what...); });
            else if (warp == 2 && rank() == 0)
                dispatch();
            else if (warp == 3 && has_k_tile_scales())
                produce<true>([this](auto... what) { load_scales(what...); });
        } else {
            registers_grow<(REGISTERS - PRODUCER_REGISTERS) / CONSUMERS>();
            consume(warp / 4 - 1);
        }
        cluster_sync(); // the other blocks may still signal this one's barriers
    }

  private:
    static constexpr bool COARSE = Tile::FEATURES == COARSE_GROUP;
    static constexpr int CLAIM_LEAD = 6; // the next part is claimed this many K tiles from the end
    static constexpr int PRODUCER_REGISTERS = Format::K_TILE_SCALED ? 40 : CONSUMERS > 2 ? 32 : 24;
    // Of one thread of each warpgroup, together: what the launch has given them.
    static constexpr int REGISTERS = 512 / (1 + CONSUMERS) / 8 * 8 * (1 + CONSUMERS);

    const persistent_work &p;
    Shared &shared;

    DEVICE bool has_k_tile_scales() const {
        return Format::K_TILE_SCALED && p.block_scales.data;
    }

    DEVICE bool is_dense() const {
        return COARSE && !Format::TILED && !p.schedule.layout.k_tiles;
    }

    // Ranks run along the tokens first.
    DEVICE int rank() const {
        return static_cast<int>(blockIdx.x) & (p.blocks - 1);
    }

    DEVICE int token_rank() const {
        return static_cast<int>(blockIdx.x) & (p.cluster_tokens - 1);
    }

    DEVICE int group_rank() const {
        return rank() >= p.cluster_tokens;
    }

    DEVICE Corner corner_of(const part &part) const {
        return {static_cast<int>(part.batch),
                static_cast<int>(part.token_block) * p.schedule.part_tokens +
                    token_rank() * Tile::TOKENS,
                (static_cast<int>(part.group) + group_rank()) * Tile::FEATURES};
    }

    static DEVICE bool is_end(const part &part) {
        return part.count < 0;
    }

    // Each cluster starts on the part with its own number, and claims another after each. That
    // makes `parts` claims in all, so the counter wraps back to 0 for the next launch.
    DEVICE void dispatch() {
        uint32_t index = blockIdx.x / p.blocks;
        const int32_t *tiles = p.schedule.experts.count;
        uint32_t parts = tiles ? load_past_l1(tiles) * p.schedule.rows : p.parts;
        for (uint32_t turn = 1; index < parts; turn++) {
            shared.next_part.post(find_part(p.schedule, p.first_part + index), p.blocks);
            shared.next_part.wait_empty(turn);
            wait_for_previous_kernel();
            if (lane_id() == 0)
                index = gridDim.x / p.blocks + atomicInc(p.claimed, parts - 1);
            index = uniform(index);
        }
        shared.next_part.post({0, -1}, p.blocks);
    }

    DEVICE void load_w(Corner corner, k_tile k_tile, int index) {
        Stage &stage = shared.stages[index];
        Barrier &full = shared.pipeline.full[index];
        auto strips = shared.strips[index] = static_cast<typename Tile::Bits>(k_tile.strips);
        int bytes = Format::k_tile_bytes(p.schedule.layout, strips, Tile::STRIP_ROWS);
        arrive_expecting(full, bytes);
        int share = bytes >> p.cluster_tokens / 2; // among 1, 2 or 4
        int offset = token_rank() * share;
        auto ranks =
            static_cast<uint16_t>(((1 << p.cluster_tokens) - 1) << (rank() - token_rank()));
        if (is_dense())
            box_multicast(stage.w + offset, p.w.map,
                          {Format::depth_of(k_tile), corner.feature + offset / 128,
                           p.w.repeats ? 0 : corner.batch},
                          full, ranks);
        else if (COARSE || bytes)
            bulk_multicast(stage.w + offset, strips_of(p.schedule.layout, k_tile) + offset, share,
                           full, ranks);
    }

    DEVICE void load_x(Corner corner, k_tile k_tile, int index) {
        Stage &stage = shared.stages[index];
        Barrier &full = shared.pipeline.full[index];
        arrive_expecting(full, sizeof stage.x);
        constexpr int BOX_TOKENS = X == Major::k ? Tile::TOKENS : 64;
        bool shares = p.blocks > p.cluster_tokens;
        int first = shares ? group_rank() * Tile::TOKENS / 2 : 0;
#pragma unroll
        for (int box = 0; box < Tile::TOKENS; box += BOX_TOKENS) {
            char *to = stage.x + (first + box) * 128;
            int3 at = p.x.at(corner.batch, corner.token + first + box, Format::depth_of(k_tile));
            if (!shares)
                box_load(to, p.x.map, at, full);
            else if (box < Tile::TOKENS / 2)
                box_multicast(to, p.x.map, at, full, (1 | 1 << p.cluster_tokens) << token_rank());
        }
    }

    DEVICE void load_scales(Corner corner, k_tile k_tile, int index) {
        int token = corner.token + lane_id();
        TokenScales mine(p.group_scales, corner.batch, token);
        store_k_tile_scales<Tile::TOKENS / WARP>(
            shared.stages[index].w + Format::MOST_BYTES,
            block_scale(p.block_scales, corner, k_tile), [&](int i) {
                return token + i * WARP < p.out.tokens
                           ? mine.of(k_tile, i * WARP * p.group_scales.row_stride)
                           : 0;
            });
        shared.pipeline.full[index].arrive_as_warp();
    }

    template <bool WholeWarp, class Load>
    DEVICE void produce(Load load) {
        Cursor<STAGES> cursor;
        for (uint32_t turn = 0;; turn++) {
            part part = shared.next_part.read(turn);
            if (is_end(part))
                return;
            if (part.count == 0)
                shared.next_part.ask_for_next();
            // Every other wave of parts runs through its K tiles backwards. It then starts with the
            // strips that the previous wave ended with, which L2 still holds.
            KTileReader reader(part.first + group_rank() * part.count, part.count,
                               part.token_block & p.schedule.wave_blocks ? -1 : 1);
            for (int i = 0; i < part.count; i++, cursor.advance()) {
                // The later the next part is claimed, the more evenly the clusters finish.
                if (i == max(part.count - CLAIM_LEAD, 0))
                    shared.next_part.ask_for_next();
                k_tile k_tile = reader.read(p.schedule.layout, i);
                shared.pipeline.wait_empty(cursor);
                if (WholeWarp || is_elected())
                    load(corner_of(part), k_tile, cursor.stage);
            }
        }
    }

    // The main loop of one part. It calls between_k_tiles() while the tensor cores are busy, once
    // for each time around the ring.
    template <class Callback>
    DEVICE void multiply(int share, int k_tiles, Cursor<STAGES> &cursor, typename Tile::Sums &sums,
                         char *zeros, Callback between_k_tiles) {
        Shared &ring = pinned(shared);
        ClusterReleaser releaser(ring.pipeline, p.blocks);
        pin(sums);
#pragma unroll 1
        while (k_tiles > 0) {
            const Stage &first = ring.stages[cursor.stage];
            Operands<X> operands(first.w, first.x, zeros, p.shape, share, is_dense(),
                                 p.block_scales.data);
            // A reduction keeps the compiler from working it out again for each K tile.
            int end = __reduce_max_sync(ALL_LANES, min(cursor.stage + k_tiles, STAGES));
            k_tiles -= end - cursor.stage;
#pragma unroll 1
            do {
                ring.pipeline.wait_full(cursor);
                Tile::multiply(sums, operands, ring.strips[cursor.stage], share);
                if constexpr (Tile::PENDING > 0) {
                    wgmma_wait<Tile::PENDING>();
                    releaser.release();
                }
                releaser.hold(cursor.stage);
                if constexpr (!Tile::PENDING)
                    releaser.release();
                operands.advance(sizeof(Stage) / 16);
            } while (++cursor.stage < end);
            if (cursor.stage == STAGES)
                cursor = {0, cursor.phase ^ 1};
            if constexpr (Tile::DEFERS_STORES)
                between_k_tiles();
        }
        wgmma_wait<0>();
        pin(sums);
        if constexpr (Tile::PENDING > 0)
            releaser.release();
    }

    DEVICE Corner warp_corner(const part &part, int half, int panel) const {
        return panel_corner<Tile>(corner_of(part), half, panel)
            .template moved<Tile::ROWS>(warp_id() % 4 * 16, 0);
    }

    // In y's tensor map. A grouped product's is ragged, so that a tile stops at its last token.
    DEVICE Corner stored_corner(const part &part, int half) const {
        Corner corner = panel_corner<Tile>(corner_of(part), half, 0);
        if (p.schedule.experts.bands) {
            corner.batch = static_cast<int>(part.token_block + part.tokens);
            corner.token += MOST_TILE_TOKENS - corner.batch;
        }
        return corner;
    }

    DEVICE void consume(int half) {
        constexpr int COUNT = Tile::COUNT;
        DeferredStore<Tile::ROWS, Tile::PANELS, COUNT, BOXES> store(p.y, p.y_rest,
                                                                    shared.staging[half], 1 + half);
        char *zeros = clear_zeros<Format>(reinterpret_cast<char *>(shared.zeros), warp_id() - 4);
        Cursor<STAGES> cursor;
        for (uint32_t turn = 0;; turn++) {
            part part = shared.next_part.read(turn);
            if (is_end(part))
                break;
            shared.next_part.ask_for_next();

            Scales<COUNT, dtype_is_8_bit(Format::X)> scales(p.out, warp_corner(part, half, 0));
            typename Tile::Sums sums = {};
            multiply(half, part.count, cursor, sums, zeros, [&] { store.send_one(); });
            store.send_all();

            float values[Tile::PANELS][COUNT];
#pragma unroll
            for (int panel = 0; panel < Tile::PANELS; panel++) {
#pragma unroll
                for (int i = 0; i < COUNT; i++)
                    values[panel][i] = Format::value_of(sums[panel][i]);
                if constexpr (Format::SCALED)
                    scales.apply(values[panel]);
                Corner mine = warp_corner(part, half, panel);
                epilogue_apply<Tile::ROWS>(values[panel], p.out, mine);
                if (!p.y_maps)
                    epilogue_store<Tile::ROWS>(values[panel], p.out, mine);
            }
            store.take(values, p.out.y.dtype, stored_corner(part, half), p.y_maps);
            if constexpr (!Tile::DEFERS_STORES)
                store.send_at_once();
        }
        store.close();
    }
};

template <class Kernel>
__global__ __launch_bounds__(Kernel::THREADS,
                             1) void persistent(const __grid_constant__ persistent_work p) {
    Kernel(p).run();
}

template <class Tile, Major X = Major::k>
kernel persistent_kernel() noexcept {
    using Kernel = Persistent<Tile, X>;
    return kernel_of(persistent<Kernel>, Kernel::THREADS, sizeof(typename Kernel::Shared),
                     kernel_key_of<typename Tile::Format>(
                         {KERNEL_PERSISTENT, Tile::STRIP_ROWS, Tile::TOKENS, X == Major::mn}));
}
