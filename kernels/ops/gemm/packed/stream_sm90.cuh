// The streaming kernel (stream.cuh) on Hopper.
//
// A block has a tile (tiles.cuh) of up to 256 tokens. Its producers fill a ring of stages, and its
// consumers multiply them. A fine tile's K tiles are light, and a scattered one's are slow to
// expand, so such a block may have two warp sets: twice the warps of each kind.
#pragma once

#include "kernels/ops/gemm/packed/stream_consumer.cuh"
#include "kernels/ops/gemm/packed/stream_producer.cuh"

template <class Tile>
struct Streamer {
    using Format = typename Tile::Format;
    using Ring = StreamRing<Tile>;
    static constexpr int BLOCKS = Ring::WARP_SETS > 1
                                      ? 1
                                      : stream_blocks(Tile::TOKENS, Format::WIDENS,
                                                      Format::PROMOTES, Format::EXPANDS);

    // The widest scattered tiles need the producers' registers, which only a whole warpgroup can
    // give up.
    static constexpr bool REALLOCATES = Format::EXPANDS && Tile::TOKENS >= GEMM_FEW_TOKENS;
    static constexpr int CONSUMER_REGISTERS = Tile::TOKENS > GEMM_FEW_TOKENS ? 224 : 200;
    static constexpr int PRODUCER_REGISTERS = 504 - 2 * CONSUMER_REGISTERS;
    static constexpr int THREADS =
        (Ring::CONSUMER_WARPS + (REALLOCATES ? 4 : 2 * Ring::WARP_SETS)) * WARP;

    static DEVICE void run(const stream_sm90_work &p) {
        Ring ring(p);
        int warp = warp_id();
        if (threadIdx.x == 0) {
            ring.header.pipeline.init(2 + ring.has_k_tile_scales(), 4 * Tile::SHARES);
            fence_async_reads();
        }
        StreamProducer<Tile>::prefetch_maps(ring, warp - Ring::CONSUMER_WARPS);
        WorkItem item = block_work_item(p.work, Tile::TOKENS);
        if (threadIdx.x == 0)
            ring.header.item = item;
        __syncthreads();
        if (item.corner.token >= item.end_token) {
            if (blockIdx.x == 0) // so that no kernel ends before the one before it
                wait_for_previous_kernel();
            return;
        }
        if (warp < Ring::CONSUMER_WARPS) {
            if constexpr (REALLOCATES)
                registers_grow<CONSUMER_REGISTERS>();
            StreamConsumer<Tile> consumer(ring, warp);
            warm_icache([&](bool real_pass) { consumer.run(real_pass); });
        } else {
            if constexpr (REALLOCATES)
                registers_shrink<PRODUCER_REGISTERS>();
            StreamProducer<Tile>(ring, item).run(warp - Ring::CONSUMER_WARPS);
        }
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
    Kernel::run(reinterpret_cast<const stream_sm90_work &>(p));
}

template <class Tile, int Sources = tile_sources(Tile::TOKENS)>
kernel stream_sm90_kernel() noexcept {
    kernel_shape shape = {KERNEL_STREAM_SM90, Tile::STRIP_ROWS, Tile::TOKENS};
    shape.all_sources = Sources > tile_sources(Tile::TOKENS);
    shape.two_sets = Tile::K_SETS > 1;
    return kernel_of(stream_sm90<Streamer<Tile>, Sources>, Streamer<Tile>::THREADS,
                     SM90_SHARED_BYTES, kernel_key_of<typename Tile::Format>(shape));
}
