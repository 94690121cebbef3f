// The streaming kernel (stream.cuh) for the COO form, on any card, and the copy of x that it needs.
//
// A block's eight warps divide its K blocks evenly, so a long row is shared like any other. A warp
// gathers x for a K block straight into the tensor cores' registers, and keeps the sums of one row
// of cells at a time. A tile of 8 tokens reads x where it lies. One of 16 or 64 reads a transposed
// x, in which an entry's tokens are neighbours. All give the same bits.
#include "kernels/formats/coo/codec.h"
#include "kernels/formats/traits.cuh"
#include "kernels/ops/gemm/packed/coo.h"
#include "kernels/ops/gemm/packed/stream_sums.cuh"

namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP;
constexpr int TRANSPOSED_TOKENS = 16, TRANSPOSED_COLS = THREADS / 2; // by one block

DEVICE uint32_t element_of(TokenRow row, int col) {
    return row.data ? reinterpret_cast<const uint16_t *>(row.data)[col * row.col_stride] : 0;
}

// A thread takes eight tokens of one column. A warp reads and writes whole sectors.
__global__ __launch_bounds__(THREADS) void transpose_x(const __grid_constant__ coo_work p) {
    auto spans = static_cast<unsigned>(ceil_div(p.depth, TRANSPOSED_COLS));
    auto panels = static_cast<unsigned>(ceil_div(p.copied_tokens, TRANSPOSED_TOKENS));
    auto col = static_cast<int>(blockIdx.x % spans * TRANSPOSED_COLS + threadIdx.x / 2);
    auto token =
        static_cast<int>(blockIdx.x / spans % panels * TRANSPOSED_TOKENS + threadIdx.x % 2 * 8);
    auto batch = static_cast<int>(blockIdx.x / spans / panels);
    let_next_kernel_start();
    wait_for_previous_kernel();
    if (col >= p.depth || token >= p.copied_tokens)
        return;
    Words<4> eight = {};
#pragma unroll
    for (int i = 0; i < 8; i++)
        eight.at[i / 2] |=
            element_of(token_row(p.work, p.first_batch + batch, p.first_token + token + i), col)
            << i % 2 * 16;
    *reinterpret_cast<Words<4> *>(matrix_at(&p.transposed_x, batch, token, col)) = eight;
}

// Each gives a thread's tokens of one column of x, two to a word.

class StridedX {
  public:
    static constexpr int TOKENS = COO_STRIDED_TILE, AT_ONCE = 5;
    using Column = Words<1>;

    DEVICE StridedX(const coo_work &p, const WorkItem &item)
        : token(token_row(p.work, item.corner.batch,
                          min(item.corner.token + lane_id() / 4, item.end_token - 1))) {
    }

    DEVICE Column load(uint32_t col) const {
        const auto *at =
            reinterpret_cast<const uint16_t *>(token.data + col * (2 * token.col_stride));
        __builtin_assume(__isGlobal(at));
        return {*at};
    }

  private:
    TokenRow token;
};

template <int Tokens>
class TransposedX {
  public:
    static constexpr int TOKENS = Tokens, EACH = Tokens / 8; // of a thread
    static constexpr int AT_ONCE = Tokens > COO_NARROW_TILE ? 2 : 5;
    using Column = Words<EACH / 2>;

    // A thread whose tokens are past the last takes the tile's first.
    DEVICE TransposedX(const coo_work &p, const WorkItem &item)
        : stride(2 * p.transposed_x.col_stride) {
        int token = item.corner.token + lane_id() / 4 * EACH;
        first = matrix_at(&p.transposed_x, item.corner.batch - p.first_batch,
                          (token < item.end_token ? token : item.corner.token) - p.first_token, 0);
    }

    DEVICE Column load(uint32_t col) const {
        const auto *at = reinterpret_cast<const Column *>(first + col * stride);
        __builtin_assume(__isGlobal(at));
        return *at;
    }

  private:
    const char *first;
    int64_t stride;
};

// A thread's four entries of a K block. Each lane of a quad has others, and every quad the same.
struct Entries {
    Words<4> places;
    Words<2> values;

    static DEVICE Entries of(const coo_k_block &k_block) {
        return {reinterpret_cast<const Words<4> *>(k_block.places)[lane_id() % 4],
                reinterpret_cast<const Words<2> *>(k_block.values)[lane_id() % 4]};
    }

    DEVICE int cell_row() const {
        return uniform(coo_row(places.at[0]) / CELL_ROWS);
    }

    // The fragment of a cell that has each entry in its own row, and in a column to itself. Two
    // entries' rows are compared at a time, as if they were small F16 numbers.
    DEVICE void operand(uint32_t (&a)[4]) const {
        constexpr uint32_t ONE_ROW = 0x10001 << (COO_COLUMN_BITS - 16);
#pragma unroll
        for (int n = 0; n < 4; n++) {
            uint32_t rows = __byte_perm(places.at[n / 2 * 2], places.at[n / 2 * 2 + 1], 0x7632) &
                            (CELL_ROWS - 1) * ONE_ROW;
            uint32_t are_here;
            asm("set.eq.u32.f16x2 %0, %1, %2;"
                : "=r"(are_here)
                : "r"(rows), "r"((lane_id() / 4 + n % 2 * 8) * ONE_ROW));
            a[n] = values.at[n / 2] & are_here;
        }
    }
};

template <bsk_dtype Type, class X>
class CooStreamer {
  public:
    struct Shared {
        SmemAccumulators<Strips<Type>, COARSE_GROUP, X::TOKENS> accumulators;
        // A warp's last row of cells may go on in the next warps.
        alignas(16) float last_sums[WARPS][X::TOKENS][CELL_ROWS];
        int last_rows[WARPS];
    };

    DEVICE CooStreamer(const coo_work &p, const WorkItem &item)
        : p(p), item(item), tokens(min(item.end_token - item.corner.token, X::TOKENS)),
          shared(shared_memory<Shared>()) {
    }

    DEVICE void run() {
        coo_list list = coo_list_of(&p.work.schedule.layout, item.first, item.count);
        int warp = warp_id();
        auto start_of = [&](int index) {
            return static_cast<int>(int64_t{list.count} * index / WARPS);
        };
        int count = start_of(warp + 1) - start_of(warp);
        prefetch(list.k_blocks + start_of(warp), count);
        for (int token = warp; token < tokens; token += WARPS)
            own_sums(token) = {};
        __syncthreads();
        multiply(list.k_blocks + start_of(warp), count);
        shared.last_rows[warp] = cell_row;
        take_sums([&](int token, int row, float sum) { shared.last_sums[warp][token][row] = sum; });
        __syncthreads();
        add_last_sums(warp);
        __syncthreads();
        shared.accumulators.write_out(p.work, item, THREADS);
    }

  private:
    static constexpr int MMAS = X::TOKENS / 8; // for a K block. Each has one token of each quad

    const coo_work &p;
    const WorkItem &item;
    int tokens;
    Shared &shared;
    float sums[MMAS][4] = {};
    int cell_row = -1; // that the sums are of

    template <class Take>
    DEVICE void take_sums(Take take) {
#pragma unroll
        for (int i = 0; i < 4 * MMAS; i++) {
            int token = (lane_id() % 4 * 2 + i % 2) * MMAS + i / 4;
            if (token < tokens)
                take(token, lane_id() / 4 + i / 2 % 2 * 8, sums[i / 4][i % 4]);
            sums[i / 4][i % 4] = 0;
        }
    }

    // The four features of a token that this lane clears and completes.
    DEVICE float4 &own_sums(int token) const {
        return reinterpret_cast<float4 *>(shared.accumulators.by_token[token])[lane_id()];
    }

    DEVICE void add_last_sums(int own_warp) {
        constexpr int FOURS = CELL_ROWS / 4;
        unsigned warps = 0;
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++)
            warps |= unsigned{shared.last_rows[warp] == lane_id() / FOURS} << warp;
        for (; warps; warps &= warps - 1) {
            const auto &terms = shared.last_sums[__ffs(static_cast<int>(warps)) - 1];
            for (int token = own_warp; token < tokens; token += WARPS)
                add_partials(own_sums(token),
                             reinterpret_cast<const float4 *>(terms[token])[lane_id() % FOURS],
                             false);
        }
    }

    // Each turn of multiply() would otherwise wait for DRAM.
    static DEVICE void prefetch(const coo_k_block *k_blocks, int count) {
        constexpr int LINE_BYTES = 128, MOST_BYTES = 4 * WARP * LINE_BYTES;
        int bytes = min(count, MOST_BYTES / int{sizeof *k_blocks}) * int{sizeof *k_blocks};
        for (int at = lane_id() * LINE_BYTES; at < bytes; at += WARP * LINE_BYTES)
            prefetch_line(reinterpret_cast<const char *>(k_blocks) + at);
    }

    DEVICE void add_k_block(const Entries &entries, const typename X::Column (&x)[4]) {
        int row = entries.cell_row();
        if (row != cell_row && cell_row >= 0)
            take_sums([&](int token, int own, float sum) {
                shared.accumulators.by_token[token][cell_row * CELL_ROWS + own] = sum;
            });
        cell_row = row;
        uint32_t a[4];
        entries.operand(a);
#pragma unroll
        for (int i = 0; i < MMAS; i++) {
            uint32_t halves = i % 2 ? 0x7632 : 0x5410;
            mma<Type>(sums[i], a, __byte_perm(x[0].at[i / 2], x[1].at[i / 2], halves),
                      __byte_perm(x[2].at[i / 2], x[3].at[i / 2], halves));
        }
    }

    // The next turn's entries are on their way while this turn's columns of x are. Padding takes
    // the last column.
    DEVICE void multiply(const coo_k_block *k_blocks, int count) {
        auto load = [&](int index) {
            return index < count ? Entries::of(k_blocks[index]) : Entries{};
        };
        X x(p, item);
        Entries next[X::AT_ONCE];
#pragma unroll
        for (int i = 0; i < X::AT_ONCE; i++)
            next[i] = load(i);
        wait_for_previous_kernel();
        for (int first = 0; first < count; first += X::AT_ONCE) {
            Entries entries[X::AT_ONCE];
            typename X::Column columns[X::AT_ONCE][4];
#pragma unroll
            for (int i = 0; i < X::AT_ONCE; i++) {
                entries[i] = next[i];
#pragma unroll
                for (int entry = 0; entry < 4; entry++)
                    columns[i][entry] =
                        x.load(min(coo_col(entries[i].places.at[entry]), p.depth - 1));
                next[i] = load(first + X::AT_ONCE + i);
            }
#pragma unroll
            for (int i = 0; i < X::AT_ONCE; i++)
                if (first + i < count)
                    add_k_block(entries[i], columns[i]);
        }
    }
};

template <bsk_dtype Type, class X>
__global__ __launch_bounds__(THREADS, 2) void stream_coo(const __grid_constant__ coo_work p) {
    let_next_kernel_start();
    WorkItem item = block_work_item(p.work, X::TOKENS);
    if (item.corner.token < item.end_token)
        CooStreamer<Type, X>(p, item).run();
    else if (blockIdx.x == 0) // so that no kernel ends before the one before it
        wait_for_previous_kernel();
}

template <bsk_dtype Type, class X>
kernel coo_kernel() noexcept {
    return kernel_of(stream_coo<Type, X>, THREADS, sizeof(typename CooStreamer<Type, X>::Shared));
}

#define TILES(type)                                                                                \
    coo_kernel<type, StridedX>(), coo_kernel<type, TransposedX<COO_NARROW_TILE>>(),                \
        coo_kernel<type, TransposedX<COO_WIDE_TILE>>()

const kernel kernels[] = {kernel_of(transpose_x, THREADS), TILES(BSK_F16), TILES(BSK_BF16)};

} // namespace

const kernel_set coo_kernels = {kernels, COUNT_OF(kernels), false};

bool coo_transpose_x(const gpu_context *context, const coo_work *work, int64_t batch,
                     error *error) {
    int64_t blocks = batch * ceil_div(work->copied_tokens, TRANSPOSED_TOKENS) *
                     ceil_div(work->depth, TRANSPOSED_COLS);
    return gpu_launch(context, kernels, {blocks, 0, true}, work, error);
}

bool coo_multiply(const gpu_context *context, const coo_work *work, int64_t items, error *error) {
    int index = 1 + 3 * (work->work.sources[0].x.dtype == BSK_BF16) +
                (work->tile > COO_STRIDED_TILE) + (work->tile > COO_NARROW_TILE);
    return gpu_launch(context, &kernels[index], {items * work->work.token_tiles, 0, true}, work,
                      error);
}
