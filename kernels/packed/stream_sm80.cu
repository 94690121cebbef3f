// The streaming kernel (stream.cuh) for any card from sm_80 on, any form, and any strides.
//
// A block has 128 features by 128 tokens, or 256 by 64. All of its threads load steps, through a
// ring of cp.async stages. Each of its eight warps multiplies two rows of cells by up to 64 tokens.
#include "kernels/packed/stream.cuh"

namespace {

constexpr int THREADS = 8 * WARP;
constexpr int PANEL_BYTES = 64 * STEP_COLS * 2; // 64 tokens of one step

template <bsk_dtype Type, int Features, bool Transposed>
class Streamer {
  public:
    static constexpr int PANELS = FINE_GROUP / Features;
    static constexpr int STAGES = PANELS == 1 ? 4 : 3;

    // A row of an x panel is a token, or if x is transposed a step of depth.
    struct Stage {
        char w[STEP_BYTES];
        char x[PANELS][PANEL_BYTES];
    };

    struct Shared {
        Stage stages[STAGES];
        uint64_t strips[STAGES];
    };
    static_assert(sizeof(Shared) <= 99 * 1024, "sm_86, sm_89 and sm_120 give a block no more");

    DEVICE Streamer(const stream_sm80_work &p, const Errand &errand)
        : p(p), errand(errand), shared(shared_memory<Shared>()) {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            tokens[pass] = Transposed ? nullptr : find_token(errand.corner.token + row_of(pass));
    }

    DEVICE void run() {
        int cell_row = warp_id() % (Features / 32) * 2;
        int panel = warp_id() / (Features / 32);
        int token = errand.corner.token + 64 * panel;
        float sums[2][32] = {};
        StepReader reader(errand.first, errand.count);
        for (int turn = 1 - STAGES; turn < errand.count; turn++) {
            copy_async_wait<STAGES - 2>();
            __syncthreads(); // this turn's stage has landed, and the last turn's is free
            int ahead = turn + STAGES - 1;
            if (ahead < errand.count)
                load(reader.read(p.work.plan.layout, ahead), ahead % STAGES);
            copy_async_commit();
            if (turn >= 0 && token < p.work.tokens)
                multiply(turn % STAGES, cell_row, panel, p.work.tokens - token, sums);
        }
        __syncthreads();
        auto &parked = shared_memory<ParkedSums<Features, 64 * PANELS>>();
#pragma unroll
        for (int i = 0; i < 2; i++)
            parked.template park<Rows::features>(sums[i], (cell_row + i) * CELL_ROWS, 64 * panel);
        __syncthreads();
        parked.deliver(p.work, errand, warp_id(), THREADS / WARP);
    }

  private:
    static constexpr int PASSES = PANELS * PANEL_BYTES / 16 / THREADS;

    const stream_sm80_work &p;
    const Errand &errand;
    Shared &shared;
    const char *tokens[PASSES]; // where this thread's rows of x start; null past the last

    static DEVICE int thread() {
        return static_cast<int>(threadIdx.x);
    }

    static DEVICE int row_of(int pass) { // over all of the panels
        return (pass * THREADS + thread()) / 8;
    }

    DEVICE const char *find_token(int token) const {
        for (int i = 0; i < p.work.sources; token -= p.work.out[i++].tokens)
            if (token < p.work.out[i].tokens)
                return matrix_at(&p.x[i], errand.corner.batch, token, 0);
        return nullptr;
    }

    // Into the places that strips would have.
    DEVICE void load_dense(int column, uint32_t w) const {
#pragma unroll
        for (int i = thread(); i < STEP_BYTES / 16; i += THREADS) {
            int row = i / 64 * 8 + i % 8;
            int col = i / 8 % 8 * 8;
            int feature = errand.corner.feature + row;
            bool inside = feature < p.work.out[0].features && column + col < p.depth;
            int strip = row / COARSE_STRIP * STEP_SLICES + col / STRIP_COLS;
            copy_async(w + 2 * (strip * COARSE_STRIP * STRIP_COLS +
                                strip_index(row % COARSE_STRIP, col % STRIP_COLS)),
                       inside ? matrix_at(&p.w, errand.corner.batch, feature, column + col)
                              : p.w.data,
                       inside ? 16 : 0);
        }
    }

    // `count` elements, and zeros for the rest of the eight.
    DEVICE void load_chunk(char *to, const char *from, int64_t stride, int count) const {
        if (p.x_aligned) {
            copy_async(shared_address(to), count > 0 ? from : p.x[0].data,
                       2 * max(min(count, 8), 0));
            return;
        }
        for (int i = 0; i < 8; i++)
            reinterpret_cast<uint16_t *>(to)[i] =
                i < count ? reinterpret_cast<const uint16_t *>(from)[i * stride] : 0;
    }

    DEVICE void load_x(int column, Stage &stage) const {
        int chunk = thread() % 8;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            char *to = stage.x[0] + swizzled(row_of(pass), chunk);
            if constexpr (Transposed) {
                int token = errand.corner.token + row_of(pass) / 64 * 64 + 8 * chunk;
                int depth = column + row_of(pass) % 64;
                if (token < p.work.tokens)
                    load_chunk(to, matrix_at(&p.x[0], errand.corner.batch, token, depth), 1,
                               depth < p.depth ? p.work.tokens - token : 0);
            } else if (tokens[pass]) {
                int depth = column + 8 * chunk;
                load_chunk(to, tokens[pass] + 2 * depth * p.x[0].col_stride, p.x[0].col_stride,
                           p.depth - depth);
            }
        }
    }

    DEVICE void load(step step, int index) const {
        const layout &layout = p.work.plan.layout;
        Stage &stage = shared.stages[index];
        if (thread() == 0)
            shared.strips[index] = step.strips;
        if (Features == COARSE_GROUP && !layout.steps) {
            load_dense(step.column, shared_address(stage.w));
        } else {
            int bytes = step_cells(step.strips, layout.strip_rows) * CELL_BYTES;
#pragma unroll
            for (int at = 16 * thread(); at < STEP_BYTES; at += 16 * THREADS)
                if (at < bytes)
                    copy_async(shared_address(stage.w) + at, strips_of(layout, step) + at);
        }
        load_x(step.column, stage);
    }

    DEVICE void multiply(int index, int cell_row, int panel, int tokens_left,
                         float (&sums)[2][32]) const {
        int line = lane_id() % 8;
        int low = lane_id() / 8 % 2;
        int high = lane_id() / 16;
        int shift =
            Features == COARSE_GROUP ? 2 : p.work.plan.layout.strip_rows / 32; // cells to strips
        uint32_t x = shared_address(shared.stages[index].x[panel]);
        uint32_t cells[2];
        uint32_t slices[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            int first_bit = STEP_SLICES * ((cell_row + i) >> shift);
            int before = count_bits(shared.strips[index] & ((uint64_t{1} << first_bit) - 1));
            slices[i] = (shared.strips[index] >> first_bit) % (1 << STEP_SLICES);
            cells[i] = shared_address(shared.stages[index].w) +
                       ((before << shift) + ((cell_row + i) & ((1 << shift) - 1))) * CELL_BYTES +
                       2 * strip_index(8 * low + line, 8 * high);
        }
#pragma unroll
        for (int k = 0; k < STEP_SLICES; k++) {
            if (!((slices[0] | slices[1]) >> k & 1))
                continue;
            uint32_t a[2][4];
#pragma unroll
            for (int i = 0; i < 2; i++) {
                if (slices[i] >> k & 1) {
                    load_matrices<false>(a[i], cells[i]);
                    cells[i] += CELL_BYTES << shift;
                }
            }
#pragma unroll
            for (int t = 0; t < 4; t++) {
                if (16 * t >= tokens_left)
                    break;
                uint32_t b[4];
                load_matrices<Transposed>(
                    b, x + (Transposed ? swizzled(16 * k + 8 * low + line, 2 * t + high)
                                       : swizzled(16 * t + 8 * high + line, 2 * k + low)));
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    if (slices[i] >> k & 1) {
                        mma<Type>(&sums[i][8 * t], a[i], b[0], b[1]);
                        mma<Type>(&sums[i][8 * t + 4], a[i], b[2], b[3]);
                    }
                }
            }
        }
    }
};

template <class Kernel>
__global__ __launch_bounds__(THREADS,
                             2) void stream_sm80(const __grid_constant__ stream_sm80_work p) {
    let_next_kernel_start();
    Errand errand = block_errand(p.work, 64 * Kernel::PANELS);
    if (errand.corner.token < p.work.tokens)
        Kernel(p, errand).run();
}

template <bsk_dtype Type, int Features, bool Transposed>
kernel streamer() noexcept {
    using Kernel = Streamer<Type, Features, Transposed>;
    return kernel_of(stream_sm80<Kernel>, THREADS, sizeof(typename Kernel::Shared));
}

// In the order of kernel_for_x().
#define GROUP(features)                                                                            \
    streamer<BSK_F16, features, false>(), streamer<BSK_F16, features, true>(),                     \
        streamer<BSK_BF16, features, false>(), streamer<BSK_BF16, features, true>()

const kernel kernels[] = {GROUP(COARSE_GROUP), GROUP(FINE_GROUP)};

} // namespace

const kernel_set stream_sm80_kernels = {kernels, COUNT_OF(kernels), false};
