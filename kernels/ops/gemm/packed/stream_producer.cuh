// The producers of the streaming kernel on Hopper. One warp of each set loads strips, and another x
// and any scales. They can fill the stages with weights while the kernel before them ends.
#pragma once

#include "kernels/ops/gemm/packed/gathered_x.cuh"
#include "kernels/ops/gemm/packed/stream_ring.cuh"

template <class Tile>
class StreamProducer {
  public:
    DEVICE StreamProducer(const StreamRing<Tile> &ring, const WorkItem &item)
        : ring(ring), p(ring.p), layout(p.work.schedule.layout), item(item) {
    }

    // Before the work item is known.
    static DEVICE void prefetch_maps(const StreamRing<Tile> &ring, int producer) {
        if (producer == 1 && lane_id() == 0 && !gathers_x(ring.p.work))
            map_prefetch(ring.p.x);
        if (producer == 0 && lane_id() == 0 && ring.is_dense())
            map_prefetch(ring.p.w);
    }

    DEVICE void run(int producer) const {
        int warp_set = WARP_SETS > 1 && producer >= 2;
        if (producer >= 2 * WARP_SETS)
            return;
        if (producer == 1)
            prefetch_for_epilogue();
        if (producer % 2 == 0)
            load_w(warp_set);
        else
            load_x(warp_set);
    }

  private:
    using Format = typename Tile::Format;
    static constexpr int WARP_SETS = StreamRing<Tile>::WARP_SETS;
    static constexpr int SCALES = (Tile::TOKENS + WARP - 1) / WARP; // of a K tile, for each lane

    const StreamRing<Tile> &ring;
    const stream_sm90_work &p;
    const struct layout &layout;
    const WorkItem &item;

    // The next kernel may start once this block has asked for its last weights. Any sooner, and the
    // two would compete for memory, which only a tile that is bound by its arithmetic can afford.
    // After a grouped product comes a kernel that reads little.
    DEVICE bool triggers_early() const {
        return ((Format::WIDENS || Format::EXPANDS) && Tile::TOKENS == 16) ||
               p.work.schedule.experts.bands;
    }

    // Each source would cost a TMA copy for each K tile, and the copy engine could not keep up.
    static DEVICE bool gathers_x(const stream_work &work) {
        return Tile::TOKENS <= GEMM_FEW_TOKENS && work.source_count > 1;
    }

    // The warp sets take turns at the K tiles. A block is no faster than this loop, whose
    // instructions all wait for one another. So with no table to read, one thread runs it alone.
    template <bool WholeWarp, class Load>
    DEVICE void produce(int warp_set, Load load) const {
        int first = uniform(item.first + warp_set);
        int turns = uniform((item.count + WARP_SETS - 1 - warp_set) / WARP_SETS);
        auto take_turns = [&](auto find, auto fill) {
            Cursor<STREAM_MOST_STAGES + 2> cursor = {warp_set};
#pragma unroll 1
            for (int i = 0; i < turns; i++) {
                k_tile k_tile = find(i);
                ring.header.pipeline.wait_empty(cursor);
                fill(k_tile, cursor.stage, ring.header.pipeline.full[cursor.stage]);
                for (int passed = 0; passed < WARP_SETS; passed++)
                    cursor.advance(p.stages);
            }
        };
        if (WARP_SETS > 1 || Format::EXPANDS || layout.k_tiles) {
            KTileReader reader(first, turns, WARP_SETS);
            take_turns([&](int i) { return reader.read(layout, i); },
                       [&](auto &&...what) {
                           if (WholeWarp || is_elected())
                               load(what...);
                       });
        } else if (turns && (WholeWarp || is_elected())) {
            k_tile start = dense_k_tile(&layout, first);
            take_turns([&](int i) { return dense_k_tile_after(&layout, start, i); }, load);
        }
    }

    DEVICE void load_w(int warp_set) const {
        int feature = uniform(item.corner.feature);
        int batch = uniform(p.work.schedule.shared ? 0 : item.corner.batch);
        produce<false>(warp_set, [&](k_tile k_tile, int stage, Barrier &full) {
            auto strips = ring.header.strips[stage] =
                static_cast<typename Tile::Bits>(k_tile.strips);
            int bytes = Format::k_tile_bytes(layout, strips, Tile::STRIP_ROWS);
            arrive_expecting(full, bytes);
            if (ring.is_dense())
                box_load(ring.w_of(stage), p.w, {Format::depth_of(k_tile), feature, batch}, full);
            else if (Tile::FEATURES == COARSE_GROUP || bytes)
                bulk_load(ring.w_of(stage), strips_of(layout, k_tile), bytes, full);
        });
        __syncwarp();
        if (!triggers_early())
            let_next_kernel_start();
    }

    DEVICE void load_x(int warp_set) const {
        if (gathers_x(p.work)) {
            GatheredX<Format, Tile::TOKENS> x(p.work, item, p.depth);
            produce_x<true>(warp_set,
                            [&](int depth, char *to, Barrier &full) { x.copy(depth, to, full); });
            copy_async_finish();
            return;
        }
        int token = uniform(item.corner.token);
        int batch = uniform(item.corner.batch * p.x_batch_step);
        produce_x<Format::K_TILE_SCALED>(warp_set, [&](int depth, char *to, Barrier &full) {
            if (Format::K_TILE_SCALED && !is_elected())
                return;
            arrive_expecting(full, min(p.work.tokens, Tile::TOKENS) * 128);
            box_load(to, p.x, {depth, token, batch}, full);
        });
    }

    template <bool WholeWarp, class Copy>
    DEVICE void produce_x(int warp_set, Copy copy) const {
        TokenScales scales[SCALES];
#pragma unroll
        for (int i = 0; i < SCALES; i++)
            if (ring.has_k_tile_scales())
                scales[i] = token_scales(p.work, item, i * WARP + lane_id());
        wait_for_previous_kernel();
        if (triggers_early())
            let_next_kernel_start();
        produce<WholeWarp>(warp_set, [&](k_tile k_tile, int stage, Barrier &full) {
            copy(Format::depth_of(k_tile), ring.x_of(stage), full);
            if (ring.has_k_tile_scales())
                load_scales(scales, k_tile, stage);
        });
    }

    DEVICE void load_scales(const TokenScales (&tokens)[SCALES], k_tile k_tile, int stage) const {
        store_k_tile_scales<SCALES>(ring.w_of(stage) + Format::MOST_BYTES,
                                    block_scale(p.work.block_scales, item.corner, k_tile),
                                    [&](int i) { return tokens[i].of(k_tile); });
        ring.header.pipeline.full[stage].arrive_as_warp();
    }

    // The epilogue would otherwise wait for DRAM, at the very end.
    DEVICE void prefetch_for_epilogue() const {
        const epilogue &out = p.work.sources[0].out;
        int feature = item.corner.feature + lane_id() * (Tile::FEATURES / WARP);
        if (feature < out.features && out.feature_scales.data)
            prefetch_line(matrix_at(&out.feature_scales, item.corner.batch, feature, 0));
        if (feature < out.features && out.bias.data)
            prefetch_line(matrix_at(&out.bias, item.corner.batch, 0, feature));
    }
};
