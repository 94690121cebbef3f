// The streaming kernel (stream.cuh) for any card from sm_80 on, any form, and any strides.
//
// A block has 128 features by 128 tokens, or 256 by 64. All of its threads load K tiles, through a
// ring of cp.async stages. Each of its eight warps multiplies (cells.cuh) by up to 64 tokens.
#pragma once

#include "kernels/ops/gemm/packed/cells.cuh"
#include "kernels/ops/gemm/packed/stream_sums.cuh"

#include <algorithm>

template <class Format, int Features, bool Transposed>
class PortableStreamer {
  public:
    static constexpr int THREADS = 8 * WARP;
    static constexpr int PANELS = FINE_GROUP / Features;
    static constexpr int STAGES = PANELS == 1 ? 4 : 3;
    static constexpr int BLOCKS = Format::W == BSK_E4M3 || Format::WIDENS || Format::EXPANDS
                                      ? 1
                                      : 2; // converting takes registers

    // A row of an x panel is one token or, if x is transposed, one index along the depth.
    struct Stage {
        char w[(Format::MOST_BYTES + 127) / 128 * 128];
        char x[PANELS][PANEL_BYTES];
    };

    struct Shared {
        Stage stages[STAGES];
        uint64_t strips[STAGES];
        float scales[STAGES][64 * PANELS];
        uint4 zeros[THREADS / WARP * Format::ZEROS_BYTES / 16 + 1];
    };
    static_assert(sizeof(Shared) <= 99 * 1024, "sm_86, sm_89 and sm_120 give a block no more");
    using Accumulators = SmemAccumulators<Format, Features, 64 * PANELS>;

    DEVICE PortableStreamer(const stream_sm80_work &p, const WorkItem &item)
        : p(p), item(item), shared(shared_memory<Shared>()),
          zeros(clear_zeros<Format>(reinterpret_cast<char *>(shared.zeros), warp_id())) {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            tokens[pass] =
                Transposed
                    ? nullptr
                    : token_row(p.work, item.corner.batch, item.corner.token + row_of(pass)).data;
    }

    DEVICE void run() {
        int cell_row = warp_id() % (Features / 32) * 2;
        int panel = warp_id() / (Features / 32);
        int token = item.corner.token + 64 * panel;
        typename Format::Sum sums[2][32] = {};
        KTileReader reader(item.first, item.count);
        for (int turn = 1 - STAGES; turn < item.count; turn++) {
            copy_async_wait<STAGES - 2>();
            __syncthreads(); // this turn's stage has landed, and the last turn's is free
            int ahead = turn + STAGES - 1;
            if (ahead < item.count)
                load(reader.read(p.work.schedule.layout, ahead), ahead % STAGES);
            copy_async_commit();
            if (turn >= 0 && token < item.end_token)
                multiply(turn % STAGES, cell_row, panel, item.end_token - token, sums);
        }
        __syncthreads();
        auto &accumulators = shared_memory<Accumulators>();
#pragma unroll
        for (int i = 0; i < 2; i++)
            accumulators.template store<Rows::features>(sums[i], (cell_row + i) * CELL_ROWS,
                                                        64 * panel);
        __syncthreads();
        accumulators.write_out(p.work, item, THREADS);
    }

  private:
    static constexpr int PASSES = PANELS * PANEL_BYTES / 16 / THREADS;
    static constexpr int SIZE = dtype_size(Format::X), CHUNK = 16 / SIZE; // bytes, and elements
    using Element = std::conditional_t<SIZE == 1, uint8_t, uint16_t>;

    const stream_sm80_work &p;
    const WorkItem &item;
    Shared &shared;
    char *zeros;
    const char *tokens[PASSES]; // where this thread's rows of x start; null past the last

    static DEVICE int thread() {
        return static_cast<int>(threadIdx.x);
    }

    static DEVICE int row_of(int pass) { // over all of the panels
        return (pass * THREADS + thread()) / 8;
    }

    // Its strides are those of every source.
    DEVICE const matrix &first_x() const {
        return p.work.sources[0].x;
    }

    // Loads a K tile of the dense form into the layout of strips.
    DEVICE void load_dense(int first, uint32_t w) const {
#pragma unroll
        for (int i = thread(); i < K_TILE_BYTES / 16; i += THREADS) {
            int row = i / 64 * 8 + i % 8;
            int col = i / 8 % 8 * 8;
            int feature = item.corner.feature + row;
            int depth = first + col / 8 * CHUNK;
            bool inside = feature < p.work.sources[0].out.features && depth < p.depth;
            int strip = row / COARSE_STRIP * K_BLOCKS + col / STRIP_COLS;
            copy_async(w + 2 * (strip * COARSE_STRIP * STRIP_COLS +
                                strip_index(row % COARSE_STRIP, col % STRIP_COLS)),
                       inside ? matrix_at(&p.w, item.corner.batch, feature, depth) : p.w.data,
                       inside ? 16 : 0);
        }
    }

    // `count` elements, and zeros for the rest of the chunk.
    DEVICE void load_chunk(char *to, const char *from, int64_t stride, int count) const {
        if (p.x_aligned) {
            copy_async(shared_address(to), count > 0 ? from : first_x().data,
                       SIZE * max(min(count, CHUNK), 0));
            return;
        }
        for (int i = 0; i < CHUNK; i++)
            reinterpret_cast<Element *>(to)[i] =
                i < count ? reinterpret_cast<const Element *>(from)[i * stride] : 0;
    }

    DEVICE void load_x(int first, Stage &stage) const {
        int chunk = thread() % 8;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            char *to = stage.x[0] + swizzled(row_of(pass), chunk);
            if constexpr (Transposed) {
                int token = item.corner.token + row_of(pass) / 64 * 64 + 8 * chunk;
                int depth = first + row_of(pass) % 64;
                if (token < p.work.tokens)
                    load_chunk(to, matrix_at(&first_x(), item.corner.batch, token, depth), 1,
                               depth < p.depth ? p.work.tokens - token : 0);
            } else if (tokens[pass]) {
                int depth = first + CHUNK * chunk;
                load_chunk(to, tokens[pass] + SIZE * depth * first_x().col_stride,
                           first_x().col_stride, p.depth - depth);
            }
        }
    }

    DEVICE void load(k_tile k_tile, int index) const {
        const layout &layout = p.work.schedule.layout;
        Stage &stage = shared.stages[index];
        if (thread() == 0)
            shared.strips[index] = k_tile.strips;
        if (Features == COARSE_GROUP && !Format::TILED && !layout.k_tiles) {
            load_dense(Format::depth_of(k_tile), shared_address(stage.w));
        } else {
            int bytes = Format::k_tile_bytes(layout, k_tile.strips, layout.strip_rows);
#pragma unroll
            for (int at = 16 * thread(); at < K_TILE_BYTES; at += 16 * THREADS)
                if (at < bytes)
                    copy_async(shared_address(stage.w) + at, strips_of(layout, k_tile) + at);
        }
        load_x(Format::depth_of(k_tile), stage);
        if (Format::K_TILE_SCALED && thread() < 64 * PANELS)
            shared.scales[index][thread()] = block_scale(p.work.block_scales, item.corner, k_tile) *
                                             token_scales(p.work, item, thread()).of(k_tile);
    }

    DEVICE void multiply(int index, int cell_row, int panel, int tokens_left,
                         typename Format::Sum (&sums)[2][32]) const {
        const Stage &stage = shared.stages[index];
        int shift = Features == COARSE_GROUP ? 2 : p.work.schedule.layout.strip_rows / 32;
        multiply_cells<Format, Transposed>(
            sums, {stage.w, shared.strips[index], shift, p.work.shape, zeros}, cell_row,
            stage.x[panel], shared.scales[index] + 64 * panel, tokens_left);
    }
};

template <class Kernel>
__global__
__launch_bounds__(Kernel::THREADS,
                  Kernel::BLOCKS) void stream_sm80(const __grid_constant__ stream_sm80_work p) {
    let_next_kernel_start();
    WorkItem item = block_work_item(p.work, 64 * Kernel::PANELS);
    if (item.corner.token < item.end_token)
        Kernel(p, item).run();
}

template <class Format, int Features = COARSE_GROUP, bool Transposed = false>
kernel stream_sm80_kernel() noexcept {
    using Kernel = PortableStreamer<Format, Features, Transposed>;
    return kernel_of(
        stream_sm80<Kernel>, Kernel::THREADS,
        std::max(sizeof(typename Kernel::Shared), sizeof(typename Kernel::Accumulators)),
        kernel_key_of<Format>({KERNEL_STREAM_SM80, Features, 0, Transposed}));
}

// For x of 16 bits, which may be transposed.
#define STREAM_SM80_KERNELS(Format, features)                                                      \
    stream_sm80_kernel<Format, features>(), stream_sm80_kernel<Format, features, true>()
