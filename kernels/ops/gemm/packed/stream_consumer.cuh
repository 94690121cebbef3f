// The consumers of the streaming kernel on Hopper, which multiply and then write y.
#pragma once

#include "kernels/ops/gemm/packed/stream_ring.cuh"
#include "kernels/ops/gemm/packed/stream_sums.cuh"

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
class StreamConsumer {
  public:
    DEVICE StreamConsumer(const StreamRing<Tile> &ring, int warp)
        : ring(ring), p(ring.p), warp(warp),
          share(Tile::K_SETS > 1 ? warp / 4 % Tile::SHARES : warp / 4),
          set(Tile::K_SETS > 1 ? warp / 4 / Tile::SHARES : 0),
          zeros(clear_zeros<Format>(ring.zeros(), warp)) {
    }

    DEVICE void run(bool real_pass) const {
        typename Tile::Sums sums = {};
        if (real_pass)
            wait_for_previous_kernel();
        int k_tiles = real_pass ? uniform(ring.header.item.count) : 0;
        if constexpr (stream_takes_pairs(Format::EXPANDS, Tile::TOKENS) && Tile::K_SETS == 1)
            multiply_in_pairs(sums, k_tiles);
        else
            multiply(sums, k_tiles);
        auto &accumulators = *reinterpret_cast<Accumulators *>(ring.x_of(0));
        Corner mine = panel_corner<Tile>({}, share, 0).template moved<Tile::ROWS>(warp % 4 * 16, 0);
        threads_sync(1, CONSUMER_WARPS * WARP);
        if constexpr (Tile::K_SETS > 1)
            if (real_pass)
                add_sets(sums[0]);
        WorkItem wanted = ring.header.item;
        if (real_pass && !set && wanted.corner.token + mine.token < wanted.end_token)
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

  private:
    using Format = typename Tile::Format;
    using Accumulators = SmemAccumulators<Format, Tile::FEATURES, Tile::TOKENS>;
    static constexpr int CONSUMER_WARPS = StreamRing<Tile>::CONSUMER_WARPS;

    const StreamRing<Tile> &ring;
    const stream_sm90_work &p;
    int warp, share;
    int set; // which of the K tiles are its own, if two sets take turns at them
    char *zeros;

    // A loop within a loop spares each K tile the instructions that would wrap around the ring.
    // With two sets, the ring must have an even number of stages.
    DEVICE void multiply(typename Tile::Sums &sums, int k_tiles) const {
        // Strips leave the widest tile too few stages to keep one while the next K tile's wgmmas
        // start.
        constexpr int PENDING =
            Tile::TOKENS < 128 || Format::WIDENS || Format::EXPANDS ? Tile::PENDING : 0;
        Operands<Major::k> operands(ring.w_of(set), ring.x_of(set), zeros, p.work.shape, share,
                                    ring.is_dense(), ring.has_k_tile_scales());
        int last = STREAM_MOST_STAGES + set;
        pin(sums);
#pragma unroll 1
        for (uint32_t phase = 0; k_tiles > 0; k_tiles -= p.stages, phase ^= 1) {
#pragma unroll 1
            for (int stage = set, end = min(k_tiles, p.stages); stage < end;
                 last = stage, stage += Tile::K_SETS) {
                ring.header.pipeline.full[stage].wait(phase);
                Tile::multiply(sums, operands, ring.header.strips[stage], share);
                wgmma_wait<PENDING>();
                ring.header.pipeline.empty[PENDING ? last : stage].arrive_if(lane_id() == 0);
                operands.advance(Tile::K_SETS * (p.stage_bytes / 16U));
            }
            operands.advance(-p.stages * (p.stage_bytes / 16));
        }
        wgmma_wait<0>();
        pin(sums);
    }

    // The ring must have an even number of stages.
    DEVICE void multiply_in_pairs(typename Tile::Sums &sums, int k_tiles) const {
        Operands<Major::k> first(ring.w_of(0), ring.x_of(0), zeros, p.work.shape, share, false,
                                 false);
        typename Tile::Sums odd = {};
        int last = STREAM_MOST_STAGES;
        pin(sums);
        pin(odd);
#pragma unroll 1
        for (uint32_t phase = 0; k_tiles > 0; k_tiles -= p.stages, phase ^= 1) {
#pragma unroll 1
            for (int stage = 0, end = min(k_tiles, p.stages); stage < end;
                 last = stage, stage += 2) {
                int next = min(stage + 1, end - 1);
                ring.header.pipeline.full[stage].wait(phase);
                ring.header.pipeline.full[next].wait(phase);
                Tile::multiply_two(sums, odd, first, (next - stage) * (p.stage_bytes / 16U),
                                   ring.header.strips[stage], ring.header.strips[next], share, [&] {
                                       ring.header.pipeline.empty[last + lane_id() % 2].arrive_if(
                                           lane_id() < 2);
                                   });
                first.advance(p.stage_bytes / 8U);
            }
            first.advance(-p.stages * (p.stage_bytes / 16));
        }
        wgmma_wait<0>();
        pin(sums);
        pin(odd);
#pragma unroll
        for (int i = 0; i < Tile::COUNT; i++)
            sums[0][i] += odd[0][i];
    }

    // The second set passes its sums to the first, through the stages.
    DEVICE void add_sets(float (&sums)[Tile::COUNT]) const {
        constexpr int SET_THREADS = Tile::SHARES * WARPGROUP;
        float *passed = reinterpret_cast<float *>(ring.x_of(0) + sizeof(Accumulators)) +
                        threadIdx.x % SET_THREADS;
#pragma unroll
        for (int i = 0; set && i < Tile::COUNT; i++)
            passed[i * SET_THREADS] = sums[i];
        threads_sync(1, CONSUMER_WARPS * WARP);
#pragma unroll
        for (int i = 0; !set && i < Tile::COUNT; i++)
            sums[i] += passed[i * SET_THREADS];
    }
};
