// The top-k kernel. A block has one token. It finds the least score to keep, and then lists the
// positions of those that it keeps, a span at a time.
#include "kernels/common/radix_select.cuh"
#include "kernels/ops/by_token.cuh"
#include "kernels/ops/top_k/top_k.h"

namespace {

// Of the scores before some position: those above the least to keep, and those equal to it.
struct Counts {
    int above, equal;

    DEVICE void add(float score, Key least) {
        above += score != -INFINITY && key_of(score) > least;
        equal += key_of(score) == least;
    }

    DEVICE int kept(int ties) const {
        return above + min(equal, ties);
    }
};

struct TopK : ShortKernel {
    using Parameters = top_k;
    static constexpr int THREADS = SELECT_THREADS, BLOCKS = 1;

    static int64_t blocks_a_token(const top_k &, int64_t) {
        return 1;
    }

    // Gives the counts before this thread's run, and adds the span's to `total`.
    static DEVICE Counts scan(Counts own, Counts &total) {
        static_assert(SELECT_SPAN < 1 << 16);
        __shared__ int warp_totals[WARP];
        int span;
        __syncthreads();
        int before = block_scan<THREADS>(own.above << 16 | own.equal, warp_totals, span);
        Counts counts = {total.above + (before >> 16), total.equal + (before & 0xFFFF)};
        total = {total.above + (span >> 16), total.equal + (span & 0xFFFF)};
        return counts;
    }

    static DEVICE void run(const top_k &job, TokenBlock block) {
        __shared__ int length;
        int sequence = block.token / job.tokens;
        int token = block.token % job.tokens;
        if (threadIdx.x == 0)
            length = top_k_length(&job, sequence, block.status);
        __syncthreads();
        Line scores(job.scores, sequence, token, length);
        auto list = [&](int place, int index) {
            *reinterpret_cast<int *>(matrix_at(&job.indices, sequence, token, place)) = index;
        };
        Search last = {};
        if (scores.width() > job.k)
            last = radix_select(
                scores, [](float score) { return static_cast<uint32_t>(score != -INFINITY); },
                [&](uint64_t total) { return min(total, static_cast<uint64_t>(job.k)); });
        int ties = static_cast<int>(last.wanted);

        Counts total = {};
        for (int first = 0; first < scores.width(); first += SELECT_SPAN) {
            int col = first + RUN * static_cast<int>(threadIdx.x);
            Run run = scores.load(col);
            Counts own = {};
#pragma unroll
            for (int i = 0; i < RUN; i++) {
                run.values[i] = col + i < scores.width() ? run[i] : -INFINITY;
                own.add(run[i], last.least);
            }
            Counts counts = scan(own, total);
#pragma unroll
            for (int i = 0; i < RUN; i++) {
                int place = counts.kept(ties);
                counts.add(run[i], last.least);
                if (counts.kept(ties) > place && place < job.k && col + i < scores.width())
                    list(place, top_k_index(&job, sequence, col + i, block.status));
            }
        }
        for (int place = total.kept(ties) + static_cast<int>(threadIdx.x); place < job.k;
             place += THREADS)
            list(place, -1);
    }
};

const kernel kernels[] = {MERGED_KERNELS(ByToken<TopK>)};

} // namespace

const kernel_set top_k_kernels = {kernels, COUNT_OF(kernels), false};

bool top_k_launch(const gpu_context *context, const launch *launch, kernel_status *statuses,
                  error *error) {
    return launch_by_token<TopK>(context, kernels, launch, statuses, error);
}
