// The streaming kernel (stream.cuh) for the COO form, on any card, and the copy of x that it needs.
//
// A block's eight warps divide its K blocks evenly, so a long row is shared like any other. A warp
// gathers x for a K block straight into the tensor cores' registers, and keeps the sums of one row
// of cells at a time. A tile of 8 tokens reads x where it lies. One of 64 reads a transposed x,
// in which an entry's tokens are neighbours. Both give the same bits.
#include "kernels/formats/coo/codec.h"
#include "kernels/formats/traits.cuh"
#include "kernels/ops/gemm/packed/coo.h"
#include "kernels/ops/gemm/packed/stream_sums.cuh"

namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP;
constexpr int TRANSPOSED_TOKENS = 16, TRANSPOSED_COLS = THREADS / 2; // by one block

// One of the stacked tokens. Past the last, it is all zeros.
class Token {
  public:
    DEVICE Token(const stream_work &work, int batch, int token) {
        for (int i = 0; i < work.source_count; token -= work.sources[i++].out.tokens) {
            if (token < work.sources[i].out.tokens) {
                const matrix &x = work.sources[i].x;
                first = reinterpret_cast<const uint16_t *>(matrix_at(&x, batch, token, 0));
                stride = x.col_stride;
                return;
            }
        }
    }

    DEVICE uint32_t at(int col) const {
        return first ? first[col * stride] : 0;
    }

  private:
    const uint16_t *first = nullptr;
    int64_t stride = 0;
};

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
        eight.at[i / 2] |= Token(p.work, p.first_batch + batch, p.first_token + token + i).at(col)
                           << i % 2 * 16;
    *reinterpret_cast<Words<4> *>(matrix_at(&p.transposed_x, batch, token, col)) = eight;
}

// Each gives a thread's tokens of one column of x, two to a word.

class StridedX {
  public:
    static constexpr int TOKENS = COO_NARROW_TILE, AT_ONCE = 3, BLOCKS = 3;
    using Column = Words<1>;

    DEVICE StridedX(const coo_work &p, const WorkItem &item)
        : token(p.work, item.corner.batch,
                min(item.corner.token + lane_id() / 4, item.end_token - 1)),
          depth(p.depth) {
    }

    DEVICE Column load(int col) const {
        return {col < depth ? token.at(col) : 0};
    }

  private:
    Token token;
    int depth;
};

class TransposedX {
  public:
    static constexpr int TOKENS = COO_WIDE_TILE, AT_ONCE = 2, BLOCKS = 2;
    using Column = Words<4>;

    DEVICE TransposedX(const coo_work &p, const WorkItem &item)
        : stride(p.transposed_x.col_stride / 8) {
        int token = item.corner.token + lane_id() / 4 * 8;
        first = reinterpret_cast<const Column *>(matrix_at(
            &p.transposed_x, item.corner.batch - p.first_batch, token - p.first_token, 0));
        depth = token < item.end_token ? p.depth : 0;
    }

    DEVICE Column load(int col) const {
        return col < depth ? first[col * stride] : Column{};
    }

  private:
    const Column *first;
    int64_t stride;
    int depth;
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

    // The fragment of a cell that has each entry in its own row, and in a column to itself.
    DEVICE void operand(uint32_t (&a)[4]) const {
#pragma unroll
        for (int n = 0; n < 4; n++) {
            auto is_here = [&](int entry) {
                return coo_row(places.at[entry]) % CELL_ROWS == lane_id() / 4 + n % 2 * 8;
            };
            a[n] = values.at[n / 2] &
                   ((is_here(n / 2 * 2) ? 0xFFFF : 0) | (is_here(n / 2 * 2 + 1) ? 0xFFFF0000 : 0));
        }
    }
};

template <bsk_dtype Type, class X>
class CooStreamer {
  public:
    using Accumulators = SmemAccumulators<Strips<Type>, COARSE_GROUP, X::TOKENS>;

    DEVICE CooStreamer(const coo_work &p, const WorkItem &item)
        : p(p), item(item), tokens(min(item.end_token - item.corner.token, X::TOKENS)),
          accumulators(shared_memory<Accumulators>()) {
    }

    DEVICE void run() {
        coo_list list = coo_list_of(&p.work.schedule.layout, item.first, item.count);
        int warp = warp_id();
        auto start_of = [&](int index) {
            return static_cast<int>(int64_t{list.count} * index / WARPS);
        };
        int count = start_of(warp + 1) - start_of(warp);
        for (int i = static_cast<int>(threadIdx.x); i < tokens * COARSE_GROUP; i += THREADS)
            accumulators.by_token[i / COARSE_GROUP][i % COARSE_GROUP] = 0;
        __syncthreads();
        multiply(list.k_blocks + start_of(warp), count);
        // A warp's last row of cells may go on in the next warps, so they add theirs in turn.
        for (int turn = 0; turn < WARPS; turn++) {
            __syncthreads();
            if (turn == warp && count)
                add_sums();
        }
        __syncthreads();
        accumulators.write_out(p.work, item, THREADS);
    }

  private:
    static constexpr int MMAS = X::TOKENS / 8; // for a K block. Each has one token of each quad

    const coo_work &p;
    const WorkItem &item;
    int tokens;
    Accumulators &accumulators;
    float sums[MMAS][4] = {};
    int cell_row = -1; // that the sums are of

    DEVICE void add_sums() {
#pragma unroll
        for (int i = 0; i < 4 * MMAS; i++) {
            int token = (lane_id() % 4 * 2 + i % 2) * MMAS + i / 4;
            int feature = cell_row * CELL_ROWS + lane_id() / 4 + i / 2 % 2 * 8;
            if (token < tokens)
                accumulators.by_token[token][feature] += sums[i / 4][i % 4];
            sums[i / 4][i % 4] = 0;
        }
    }

    DEVICE void add_k_block(const Entries &entries, const typename X::Column (&x)[4]) {
        int row = entries.cell_row();
        if (row != cell_row && cell_row >= 0)
            add_sums();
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

    // The next turn's entries are on their way while this turn's columns of x are.
    DEVICE void multiply(const coo_k_block *k_blocks, int count) {
        auto load = [&](int index) {
            return index < count
                       ? Entries::of(k_blocks[index])
                       : Entries{{COO_NO_COLUMN, COO_NO_COLUMN, COO_NO_COLUMN, COO_NO_COLUMN}};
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
                    columns[i][entry] = x.load(coo_col(entries[i].places.at[entry]));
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
__global__ __launch_bounds__(THREADS,
                             X::BLOCKS) void stream_coo(const __grid_constant__ coo_work p) {
    let_next_kernel_start();
    WorkItem item = block_work_item(p.work, X::TOKENS);
    if (item.corner.token < item.end_token)
        CooStreamer<Type, X>(p, item).run();
    else if (blockIdx.x == 0) // so that no kernel ends before the one before it
        wait_for_previous_kernel();
}

template <bsk_dtype Type, class X>
kernel coo_kernel() noexcept {
    return kernel_of(stream_coo<Type, X>, THREADS,
                     sizeof(typename CooStreamer<Type, X>::Accumulators));
}

const kernel kernels[] = {coo_kernel<BSK_F16, StridedX>(), coo_kernel<BSK_F16, TransposedX>(),
                          coo_kernel<BSK_BF16, StridedX>(), coo_kernel<BSK_BF16, TransposedX>(),
                          kernel_of(transpose_x, THREADS)};

} // namespace

const kernel_set coo_kernels = {kernels, COUNT_OF(kernels), false};

bool coo_transpose_x(const gpu_context *context, const coo_work *work, int64_t batch,
                     error *error) {
    int64_t blocks = batch * ceil_div(work->copied_tokens, TRANSPOSED_TOKENS) *
                     ceil_div(work->depth, TRANSPOSED_COLS);
    return gpu_launch(context, &kernels[4], {blocks, 0, true}, work, error);
}

bool coo_multiply(const gpu_context *context, const coo_work *work, int64_t items, error *error) {
    int index =
        2 * (work->work.sources[0].x.dtype == BSK_BF16) + (work->transposed_x.data != nullptr);
    return gpu_launch(context, &kernels[index], {items * work->work.token_tiles, 0, true}, work,
                      error);
}
