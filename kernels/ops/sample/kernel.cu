// The sampling kernel. A block has one token, and makes a few passes over its logits: one for the
// greatest, four for each of top-k and top-p, and one for the draw. Probabilities are summed as
// integers, so that the order of the sum does not matter.
#include "kernels/common/radix_select.cuh"
#include "kernels/ops/rowwise.cuh"
#include "kernels/ops/sample/sample.h"

namespace {

constexpr float GREATEST_MASS = 0x1p31F;

// More than sample_noise(), and quicker: that is under -log(uniform), which this rounds well up.
DEVICE float noise_bound(uint64_t stream, int id) {
    return 0.7F * static_cast<float>(__clzll(static_cast<int64_t>(sample_bits(stream, id))) + 2);
}

struct Sample : Rowwise<sample, SELECT_THREADS> {
    static DEVICE Line logits_of(const sample &job, int token) {
        return {job.rows.x, 0, token, job.rows.width};
    }

    static DEVICE Greatest greatest_in_block(Greatest mine) {
        __shared__ uint2 by_warp[WARP];
        mine = mine.in_warp();
        __syncthreads();
        by_warp[warp_id()] = {mine.key, static_cast<unsigned>(mine.index)};
        __syncthreads();
        return Greatest{by_warp[lane_id()].x, static_cast<int>(by_warp[lane_id()].y)}.in_warp();
    }

    template <class Weigh, class Wanted>
    static DEVICE float least_needed(const sample &job, int token, Weigh weigh, Wanted wanted) {
        return value_of(radix_select(logits_of(job, token), weigh, wanted).least);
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
        for_each_value(logits_of(job, token), [&](float logit, int id) {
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
        for_each_value(logits_of(job, block.token),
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
