// The streaming kernel (stream.cuh) on Hopper.
//
// A block has a tile (tiles.cuh) of up to 256 tokens. Its warpgroups multiply, one warp loads
// strips, and another x and any scales. A block can start, and fill its stages with weights, while
// the kernel before it ends. A fine tile's K tiles are light, so to keep up with memory its block
// has two warp sets: twice the warps of each kind.
#pragma once

#include "kernels/ops/gemm/packed/gathered_x.cuh"
#include "kernels/ops/gemm/packed/stream_sums.cuh"
#include "kernels/ops/gemm/packed/tiles.cuh"

#include <algorithm>

// The start of shared memory. The stages follow it: each has the rows of x that exist, then the
// strips. wgmma reads a whole tile's rows, but those past the last token affect only sums that are
// discarded.
template <class Bits>
struct alignas(1024) Header {
    Pipeline<STREAM_MOST_STAGES + 2> pipeline; // the extra stages are released before the first
    Bits strips[STREAM_MOST_STAGES];
    WorkItem item; // for the epilogue, so that it takes no registers until then
};

// Reduces one group's K chunks across a cluster, through distributed shared memory. With no
// cluster, `size` is 1.
template <bool Integers>
struct ClusterReducer {
    int size, rank;

    template <int Count>
    DEVICE void total(float4 (&sums)[Count], const float4 *const (&mine)[Count]) const {
        constexpr int AT_ONCE = 4; // blocks
        if (size == 1)
            return NoReducer::total(sums, mine);
#pragma unroll
        for (float4 &four : sums)
            four = {};
#pragma unroll 1
        for (int first = 0; first < size; first += AT_ONCE) {
            float4 partials[AT_ONCE * Count] = {};
#pragma unroll
            for (int i = 0; i < AT_ONCE * Count; i++)
                if (first + i / Count < size)
                    partials[i] = load_from(first + i / Count, *mine[i % Count]);
#pragma unroll
            for (int i = 0; i < AT_ONCE * Count; i++)
                add_partials(sums[i % Count], partials[i], Integers);
        }
    }
};

template <class Tile>
class Streamer {
  public:
    using Format = typename Tile::Format;
    static constexpr int WARP_SETS = Tile::SHARES / 2;
    static constexpr int BLOCKS = WARP_SETS > 1
                                      ? 1
                                      : stream_blocks(Tile::TOKENS, Format::WIDENS,
                                                      Format::PROMOTES, Format::SCATTERED);
    static constexpr int CONSUMER_WARPS = 8 * WARP_SETS;

    // The widest tile needs the producers' registers, which only a whole warpgroup can give up.
    static constexpr bool REALLOCATES = Tile::TOKENS > GEMM_FEW_TOKENS;
    static constexpr int THREADS = (CONSUMER_WARPS + (REALLOCATES ? 4 : 2 * WARP_SETS)) * WARP;

    DEVICE explicit Streamer(const stream_sm90_work &p)
        : p(p), layout(p.work.schedule.layout),
          header(pinned(shared_memory<Header<typename Tile::Bits>>())) {
    }

    DEVICE void run() {
        int warp = warp_id();
        if (threadIdx.x == 0) {
            header.pipeline.init(2 + has_k_tile_scales(), CONSUMER_WARPS);
            fence_async_reads();
        }
        if (warp == CONSUMER_WARPS + 1 && lane_id() == 0 && !gathers_x())
            map_prefetch(p.x);
        if (warp == CONSUMER_WARPS && lane_id() == 0 && is_dense())
            map_prefetch(p.w);
        item = block_work_item(p.work, Tile::TOKENS);
        if (threadIdx.x == 0)
            header.item = item;
        __syncthreads();
        if (item.corner.token >= item.end_token) {
            if (blockIdx.x == 0) // so that no kernel ends before the one before it
                wait_for_previous_kernel();
            return;
        }
        if (warp < CONSUMER_WARPS) {
            if constexpr (REALLOCATES)
                registers_grow<224>();
            warm_icache([&](bool real_pass) { consume(warp, real_pass); });
        } else {
            if constexpr (REALLOCATES)
                registers_shrink<56>();
            load(warp - CONSUMER_WARPS);
        }
    }

  private:
    static constexpr int SCALES = (Tile::TOKENS + WARP - 1) / WARP; // of a K tile, for each lane

    const stream_sm90_work &p;
    const struct layout &layout;
    Header<typename Tile::Bits> &header;
    WorkItem item;

    // The next kernel may start once this block has asked for its last weights. Any sooner, and the
    // two would compete for memory, which only a tile that is bound by its arithmetic can afford.
    // After a grouped product comes a kernel that reads little.
    DEVICE bool triggers_early() const {
        return (Format::WIDENS && Tile::TOKENS == 16) || p.work.schedule.experts.bands;
    }

    DEVICE bool has_k_tile_scales() const {
        return Format::K_TILE_SCALED && p.work.block_scales.data;
    }

    // Each source would cost a TMA copy for each K tile, and the copy engine could not keep up.
    DEVICE bool gathers_x() const {
        return Tile::TOKENS <= GEMM_FEW_TOKENS && p.work.source_count > 1;
    }

    DEVICE bool is_dense() const {
        return Tile::FEATURES == COARSE_GROUP && !Format::TILED && !layout.k_tiles;
    }

    DEVICE char *x_of(int stage) const {
        return reinterpret_cast<char *>(&header + 1) + stage * p.stage_bytes;
    }

    DEVICE char *w_of(int stage) const {
        return x_of(stage) + p.x_bytes;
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
                header.pipeline.wait_empty(cursor);
                fill(k_tile, cursor.stage, header.pipeline.full[cursor.stage]);
                for (int passed = 0; passed < WARP_SETS; passed++)
                    cursor.advance(p.stages);
            }
        };
        if (WARP_SETS > 1 || Format::SCATTERED || layout.k_tiles) {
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

    DEVICE void load(int producer) const {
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

    DEVICE void load_w(int warp_set) const {
        int feature = uniform(item.corner.feature);
        int batch = uniform(p.work.schedule.shared ? 0 : item.corner.batch);
        produce<false>(warp_set, [&](k_tile k_tile, int stage, Barrier &full) {
            auto strips = header.strips[stage] = static_cast<typename Tile::Bits>(k_tile.strips);
            int bytes = Format::k_tile_bytes(layout, strips, Tile::STRIP_ROWS);
            arrive_expecting(full, bytes);
            if (!is_dense())
                bulk_load(w_of(stage), strips_of(layout, k_tile), bytes, full);
            else
                box_load(w_of(stage), p.w, {Format::depth_of(k_tile), feature, batch}, full);
        });
        __syncwarp();
        if (!triggers_early())
            let_next_kernel_start();
    }

    DEVICE void load_x(int warp_set) const {
        if (gathers_x()) {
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
            if (has_k_tile_scales())
                scales[i] = token_scales(p.work, item, i * WARP + lane_id());
        wait_for_previous_kernel();
        if (triggers_early())
            let_next_kernel_start();
        produce<WholeWarp>(warp_set, [&](k_tile k_tile, int stage, Barrier &full) {
            copy(Format::depth_of(k_tile), x_of(stage), full);
            if (has_k_tile_scales())
                load_scales(scales, k_tile, stage);
        });
    }

    DEVICE void load_scales(const TokenScales (&tokens)[SCALES], k_tile k_tile, int stage) const {
        store_k_tile_scales<SCALES>(w_of(stage) + Format::MOST_BYTES,
                                    block_scale(p.work.block_scales, item.corner, k_tile),
                                    [&](int i) { return tokens[i].of(k_tile); });
        header.pipeline.full[stage].arrive_as_warp();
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

    // A loop within a loop spares each K tile the instructions that would wrap around the ring.
    DEVICE void multiply(typename Tile::Sums &sums, int k_tiles, int share) const {
        // Strips leave the widest tile too few stages to keep one while the next K tile's wgmmas
        // start.
        constexpr int PENDING = Tile::TOKENS < 128 || Format::WIDENS ? Tile::PENDING : 0;
        Operands<Major::k> operands(w_of(0), x_of(0), p.work.shape, share, is_dense(),
                                    has_k_tile_scales());
        int last = STREAM_MOST_STAGES;
        pin(sums);
#pragma unroll 1
        for (uint32_t phase = 0; k_tiles > 0; k_tiles -= p.stages, phase ^= 1) {
#pragma unroll 1
            for (int stage = 0, end = min(k_tiles, p.stages); stage < end; last = stage++) {
                header.pipeline.full[stage].wait(phase);
                Tile::multiply(sums, operands, header.strips[stage], share);
                wgmma_wait<PENDING>();
                header.pipeline.empty[PENDING ? last : stage].arrive_if(lane_id() == 0);
                operands.advance(p.stage_bytes / 16U);
            }
            operands.advance(-p.stages * (p.stage_bytes / 16));
        }
        wgmma_wait<0>();
        pin(sums);
    }

    // The ring must have an even number of stages.
    DEVICE void multiply_in_pairs(typename Tile::Sums &sums, int k_tiles, int share) const {
        Operands<Major::k> first(w_of(0), x_of(0), p.work.shape, share, false, false);
        int last = STREAM_MOST_STAGES;
        pin(sums);
#pragma unroll 1
        for (uint32_t phase = 0; k_tiles > 0; k_tiles -= p.stages, phase ^= 1) {
#pragma unroll 1
            for (int stage = 0, end = min(k_tiles, p.stages); stage < end;
                 last = stage, stage += 2) {
                int next = min(stage + 1, end - 1);
                header.pipeline.full[stage].wait(phase);
                header.pipeline.full[next].wait(phase);
                Tile::multiply_two(
                    sums, first, (next - stage) * (p.stage_bytes / 16U), header.strips[stage],
                    header.strips[next], share,
                    [&] { header.pipeline.empty[last + lane_id() % 2].arrive_if(lane_id() < 2); });
                first.advance(p.stage_bytes / 8U);
            }
            first.advance(-p.stages * (p.stage_bytes / 16));
        }
        wgmma_wait<0>();
        pin(sums);
    }

    DEVICE void consume(int warp, bool real_pass) const {
        typename Tile::Sums sums = {};
        if (real_pass)
            wait_for_previous_kernel();
        int k_tiles = real_pass ? uniform(header.item.count) : 0;
        if constexpr (stream_takes_pairs(Tile::TOKENS, Format::SCATTERED))
            multiply_in_pairs(sums, k_tiles, warp / 4);
        else
            multiply(sums, k_tiles, warp / 4);
        auto &accumulators =
            *reinterpret_cast<SmemAccumulators<Format, Tile::FEATURES, Tile::TOKENS> *>(x_of(0));
        Corner mine =
            panel_corner<Tile>({}, warp / 4, 0).template moved<Tile::ROWS>(warp % 4 * 16, 0);
        threads_sync(1, CONSUMER_WARPS * WARP);
        WorkItem wanted = header.item;
        if (real_pass && wanted.corner.token + mine.token < wanted.end_token)
            accumulators.template store<Tile::ROWS>(sums[0], mine.feature, mine.token);
        ClusterReducer<Format::X == BSK_I8> reducer = {real_pass ? p.work.cluster : 1};
        reducer.rank = static_cast<int>(blockIdx.x % reducer.size);
        if (reducer.size > 1)
            cluster_share(); // the producers have exited by now, and do not count
        else
            threads_sync(1, CONSUMER_WARPS * WARP);
        if (!real_pass) // with enough tokens to load each source's parameters too
            wanted.corner = {0, max(wanted.end_token - MERGED_JOBS, 0), NO_FEATURE};
        if (real_pass || wanted.slot < 0)
            accumulators.write_out(p.work, wanted, CONSUMER_WARPS * WARP, reducer);
        if (reducer.size > 1)
            cluster_sync(); // the others may still read this block's sums
    }
};

// The start of a stream_sm90_work. A launch takes longer for each byte of its parameters.
template <int Sources>
struct alignas(stream_sm90_work) Parameters {
    char bytes[sizeof(stream_sm90_work) - (MERGED_JOBS - Sources) * sizeof(stream_source)];
};

template <class Kernel, int Sources>
__global__
__launch_bounds__(Kernel::THREADS,
                  Kernel::BLOCKS) void stream_sm90(const __grid_constant__ Parameters<Sources> p) {
    Kernel(reinterpret_cast<const stream_sm90_work &>(p)).run();
}

template <class Tile, int Sources = tile_sources(Tile::TOKENS)>
kernel stream_sm90_kernel() noexcept {
    kernel_shape shape = {KERNEL_STREAM_SM90, Tile::STRIP_ROWS, Tile::TOKENS};
    shape.all_sources = Sources > tile_sources(Tile::TOKENS);
    return kernel_of(stream_sm90<Streamer<Tile>, Sources>, Streamer<Tile>::THREADS,
                     SM90_SHARED_BYTES, kernel_key_of<typename Tile::Format>(shape));
}
