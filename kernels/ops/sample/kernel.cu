// The sampling kernel. A block has one token, and makes a few passes over its logits: one for the
// greatest, four for each of top-k and top-p, and one for the draw. Probabilities are summed as
// integers, so that the order of the sum does not matter.
#include "kernels/common/scan.cuh"
#include "kernels/common/sort_key.cuh"
#include "kernels/ops/rowwise.cuh"
#include "kernels/ops/sample/sample.h"

namespace {

constexpr int DIGIT_BITS = 10, BINS = 1 << DIGIT_BITS; // a thread has one bin
constexpr float GREATEST_MASS = 0x1p31F;

// 64-bit sums, from the 32-bit atomics that shared memory has.
struct Bin {
    uint32_t low, high;

    DEVICE void add(uint32_t weight) {
        if (weight && atomicAdd(&low, weight) > UINT32_MAX - weight)
            atomicAdd(&high, 1);
    }

    DEVICE uint64_t sum() const {
        return uint64_t{high} << 32 | low;
    }
};

// The keys from `least` on that share its leading digits, and the weight that is wanted of them.
struct Search {
    Key least;
    uint64_t wanted;
};

// More than sample_noise(), and quicker: that is under -log(uniform), which this rounds well up.
DEVICE float noise_bound(uint64_t stream, int id) {
    return 0.7F * static_cast<float>(__clzll(static_cast<int64_t>(sample_bits(stream, id))) + 2);
}

struct Sample : Rowwise<sample, BINS> {
    template <class Visit>
    static DEVICE void for_each_logit(const sample &job, int token, Visit visit) {
        Line logits(job.rows.x, 0, token, job.rows.width);
        FetchedRun next = logits.fetch(own_col());
        for (int col = own_col(); col < job.rows.width; col += SPAN) {
            Run run = next.widened();
            next = logits.fetch(col + SPAN);
#pragma unroll
            for (int i = 0; i < RUN; i++)
                if (col + i < job.rows.width)
                    visit(run[i], col + i);
        }
    }

    static DEVICE Greatest greatest_in_block(Greatest mine) {
        __shared__ uint2 by_warp[WARP];
        mine = mine.in_warp();
        __syncthreads();
        by_warp[warp_id()] = {mine.key, static_cast<unsigned>(mine.index)};
        __syncthreads();
        return Greatest{by_warp[lane_id()].x, static_cast<int>(by_warp[lane_id()].y)}.in_warp();
    }

    // A radix select: the greatest logit that, with all above it, has wanted(their total) weight.
    template <class Weigh, class Wanted>
    static DEVICE float least_needed(const sample &job, int token, Weigh weigh, Wanted wanted) {
        __shared__ Bin bins[BINS];
        __shared__ uint64_t warp_totals[WARP];
        __shared__ Search found;
        Key digit = BINS - 1 - threadIdx.x;
        Search search = {};
        if (threadIdx.x == 0) // which stands only if the client changes the logits meanwhile
            found = search;
        for (int bits = 32; bits > 0; bits -= DIGIT_BITS) {
            int shift = max(bits - DIGIT_BITS, 0);
            bins[digit] = {};
            __syncthreads();
            for_each_logit(job, token, [&](float logit, int) {
                Key rest = key_of(logit) ^ search.least;
                if (uint64_t{rest} >> bits == 0)
                    bins[rest >> shift].add(weigh(logit));
            });
            __syncthreads();
            uint64_t total;
            uint64_t above = block_scan<BINS>(bins[digit].sum(), warp_totals, total);
            if (bits == 32)
                search.wanted = wanted(total);
            if (above < search.wanted && search.wanted <= above + bins[digit].sum())
                found = {search.least | digit << shift, search.wanted - above};
            __syncthreads();
            search = found;
        }
        return value_of(search.least);
    }

    // The least logit that top-k and then top-p keep.
    static DEVICE float least_kept(const sample &job, int token, float greatest) {
        float least = -INFINITY;
        if (job.top_k < job.rows.width)
            least = least_needed(
                job, token, [](float) { return 1U; }, [&](uint64_t) { return job.top_k; });
        if (job.top_p == 1)
            return least;
        auto mass = [&](float logit) {
            return logit < least ? 0
                                 : __float2uint_rn(GREATEST_MASS *
                                                   expf((logit - greatest) / job.temperature));
        };
        return least_needed(job, token, mass, [&](uint64_t total) {
            return __double2ull_ru(job.top_p * static_cast<double>(total));
        });
    }

    // Only an id whose noise could take it past the greatest logit's score needs that noise.
    static DEVICE int draw(const sample &job, int token, Greatest best, uint64_t stream) {
        float greatest = value_of(best.key);
        float least = least_kept(job, token, greatest);
        float to_beat = sample_noise(stream, best.index);
        float coolness = 1 / job.temperature;
        Greatest chosen;
        for_each_logit(job, token, [&](float logit, int id) {
            if (logit >= least &&
                !((logit - greatest) * coolness + noise_bound(stream, id) < to_beat))
                chosen.offer(
                    key_of((logit - greatest) / job.temperature + sample_noise(stream, id)), id);
        });
        return greatest_in_block(chosen).index;
    }

    static DEVICE void run(const sample &job, TokenBlock block) {
        uint32_t count = sample_count(&job, block.token);
        bool stores = threadIdx.x == 0 && !block.fetch_run_failed();
        Greatest best;
        for_each_logit(job, block.token,
                       [&](float logit, int id) { best.offer(key_of(logit), id); });
        best = greatest_in_block(best);
        float greatest = value_of(best.key);
        if (isfinite(greatest) && job.temperature > 0)
            best.index = draw(job, block.token, best, sample_stream(job.seed, block.token, count));
        if (stores)
            sample_finish(&job, block.token, best.index, greatest, count, block.status);
    }
};

const kernel kernels[] = {MERGED_KERNELS(ByToken<Sample>)};

} // namespace

const kernel_set sample_kernels = {kernels, COUNT_OF(kernels), false};

bool sample_launch(const gpu_context *context, const launch *launch, kernel_status *statuses,
                   error *error) {
    return launch_by_token<Sample>(context, kernels, launch, statuses, error);
}
