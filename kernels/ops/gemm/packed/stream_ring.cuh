// The shared memory of the streaming kernel on Hopper, which its producers and consumers both use.
//
// The header comes first, then any warps' zeros, and then the stages. Each has the rows of x that
// exist, then the strips. wgmma reads a whole tile's rows, but those past the last token affect
// only sums that are discarded.
#pragma once

#include "kernels/ops/gemm/packed/stream.cuh"
#include "kernels/ops/gemm/packed/tiles.cuh"

template <class Tile>
struct StreamRing {
    using Format = typename Tile::Format;

    // A warp set is eight consumers and two producers.
    static constexpr int WARP_SETS = Tile::SHARES * Tile::K_SETS / 2;
    static constexpr int CONSUMER_WARPS = 8 * WARP_SETS;

    struct alignas(HEADER_BYTES) Header {
        Pipeline<STREAM_MOST_STAGES + 2> pipeline; // the extra stages are released before the first
        typename Tile::Bits strips[STREAM_MOST_STAGES];
        WorkItem item; // for the epilogue, so that it takes no registers until then
    };
    static_assert(sizeof(Header) == HEADER_BYTES);

    const stream_sm90_work &p;
    Header &header;

    DEVICE explicit StreamRing(const stream_sm90_work &p)
        : p(p), header(pinned(shared_memory<Header>())) {
    }

    DEVICE bool has_k_tile_scales() const {
        return Format::K_TILE_SCALED && p.work.block_scales.data;
    }

    DEVICE bool is_dense() const {
        return Tile::FEATURES == COARSE_GROUP && !Format::TILED && !p.work.schedule.layout.k_tiles;
    }

    DEVICE char *zeros() const {
        return reinterpret_cast<char *>(&header + 1);
    }

    DEVICE char *x_of(int stage) const {
        return zeros() + CONSUMER_WARPS * Format::ZEROS_BYTES + stage * p.stage_bytes;
    }

    DEVICE char *w_of(int stage) const {
        return x_of(stage) + p.x_bytes;
    }
};
