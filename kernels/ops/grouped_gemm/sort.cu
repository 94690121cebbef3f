// The sort (gpu_pass.h): a counting sort in one block, which alone reads the client's choices.
#include "kernels/common/scan.cuh"
#include "kernels/common/warm_icache.cuh"
#include "kernels/ops/grouped_gemm/gpu_pass.h"
#include "kernels/ops/grouped_gemm/grouped_gemm.h"

namespace {

struct Work {
    struct choices choices;
    expert_tiles tiles;
    int experts;
    kernel_status *statuses;
    matrix chosen[MERGED_JOBS]; // from the first token on
};

// A launch has room for only as many choices as it sorts.
struct Shared {
    int rows[GROUPED_MOST_EXPERTS]; // each expert's count, and later its next free row
    int warp_totals[WARP];
    int16_t experts[CHUNK_CHOICES];
};

// A count of rows in the low half, and of tiles in the high half, so that one scan adds up both.
constexpr int TILES_SHIFT = 16, ROWS_MASK = (1 << TILES_SHIFT) - 1;
static_assert(CHUNK_CHOICES <= ROWS_MASK);

// In the first pass of warm_icache(), the choices may not be ready, and nothing is stored.
template <int Threads, int AtOnce>
DEVICE void count_choices(const Work &work, Shared &shared, bool real_pass) {
    int first = 0; // of the job's choices
    for (int job = 0; first < work.choices.count; job++) {
        const matrix chosen = work.chosen[job];
        auto [k, tokens] = work.choices.jobs[job];
        bool is_linear = chosen.row_stride == k * chosen.col_stride;
        bool is_wide = chosen.dtype == BSK_I64;
        for (int mine = static_cast<int>(threadIdx.x); mine < tokens * k;
             mine += AtOnce * Threads) {
            int64_t read[AtOnce];
#pragma unroll
            for (int i = 0; i < AtOnce; i++) {
                int at = min(mine + i * Threads, tokens * k - 1);
                int token = is_linear ? 0 : at / k;
                int64_t offset = token * chosen.row_stride + (at - token * k) * chosen.col_stride;
                read[i] = read_index_once(chosen.data + offset * (is_wide ? 8 : 4), is_wide);
            }
#pragma unroll
            for (int i = 0, at = mine; i < AtOnce && at < tokens * k; i++, at += Threads) {
                int expert =
                    checked_expert(real_pass ? read[i] : min(at, work.experts - 1), work.experts,
                                   work.choices.first_token + at / k, &work.statuses[job]);
                shared.experts[first + at] = static_cast<int16_t>(expert);
                if (expert != SKIPPED)
                    atomicAdd(&shared.rows[expert], 1);
            }
        }
        first += tokens * k;
    }
}

// Turns each expert's count into its first row. A thread has some neighbouring experts.
template <int Threads>
DEVICE void list_tiles(const Work &work, Shared &shared, bool real_pass) {
    const expert_tiles &tiles = work.tiles;
    int each = (work.experts + Threads - 1) / Threads;
    int first = static_cast<int>(threadIdx.x) * each;
    int end = min(first + each, work.experts);
    int mine = 0;
#pragma unroll 1
    for (int expert = first; expert < end; expert++)
        mine += shared.rows[expert] +
                ((shared.rows[expert] + tiles.tokens - 1) / tiles.tokens << TILES_SHIFT);
    int total;
    int before = block_scan<Threads>(mine, shared.warp_totals, total);
    int row = before & ROWS_MASK;
    int tile = before >> TILES_SHIFT;
#pragma unroll 1
    for (int expert = first; expert < end; expert++) {
        int end_row = row + shared.rows[expert];
        shared.rows[expert] = row;
        while (row < end_row) {
            expert_band band = {expert, tile, row, min(row + BAND_TILES * tiles.tokens, end_row)};
#pragma unroll 1
            for (; row < band.end_token; row += tiles.tokens, tile++)
                if (real_pass)
                    tiles.bands[tile] = band;
        }
        row = end_row;
    }
    if (real_pass && threadIdx.x == 0)
        *tiles.count = total >> TILES_SHIFT;
#pragma unroll 1
    for (tile = (total >> TILES_SHIFT) + static_cast<int>(threadIdx.x);
         real_pass && tile < tiles.most; tile += Threads)
        tiles.bands[tile] = {};
}

template <int Threads, int AtOnce>
__global__ __launch_bounds__(Threads, 1) void sort_choices(const __grid_constant__ Work work) {
    auto &shared = shared_memory<Shared>();
    let_next_kernel_start();
    auto sort = [&](bool real_pass) {
        __syncthreads();
#pragma unroll 1
        for (int expert = static_cast<int>(threadIdx.x); expert < work.experts; expert += Threads)
            shared.rows[expert] = 0;
        __syncthreads();
        if (real_pass)
            wait_for_previous_kernel();
        count_choices<Threads, AtOnce>(work, shared, real_pass);
        __syncthreads();
        list_tiles<Threads>(work, shared, real_pass);
        __syncthreads();
#pragma unroll AtOnce
        for (int i = static_cast<int>(threadIdx.x); i < work.choices.count; i += Threads) {
            int expert = shared.experts[i];
            int row = expert == SKIPPED ? 0 : atomicAdd(&shared.rows[expert], 1);
            if (real_pass)
                work.choices.sorted[i] = {row, expert};
        }
    };
    warm_icache(sort, AtOnce == 1);
}

// With few choices, the time is that of fetching the code. So that kernel is short.
constexpr int FEW_CHOICES = 1024;

template <int Threads, int AtOnce>
kernel sort_kernel() noexcept {
    return kernel_of(sort_choices<Threads, AtOnce>, Threads, sizeof(Shared));
}

const kernel kernels[] = {sort_kernel<512, 1>(), sort_kernel<1024, 8>()};

} // namespace

const kernel_set sort_kernels = {kernels, COUNT_OF(kernels), false};

bool pass_sort(const pass *pass, error *error) {
    Work work = {pass->choices, pass->tiles, 0, pass->statuses};
    for (int i = 0; i < pass->launch.count; i++) {
        const routing *job = routing_of(&pass->launch, i);
        work.experts = job->experts;
        work.chosen[i] = matrix_from(job->chosen, 0, pass->choices.first_token, 0);
    }
    size_t bytes = offsetof(Shared, experts) + pass->choices.count * sizeof *Shared::experts;
    return gpu_launch(pass->context, &kernels[pass->choices.count > FEW_CHOICES],
                      {1, 0, true, static_cast<int>(bytes)}, &work, error);
}
