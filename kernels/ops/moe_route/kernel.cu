// The routing kernel. A block is one warp, and handles one token.
#include "kernels/common/sort_key.cuh"
#include "kernels/ops/moe_route/route.h"
#include "kernels/ops/rowwise.cuh"

namespace {

// Takes out the best of those that are left, and gives its index. The first wins a tie.
DEVICE int take_best(Key *keys, int count) {
    Greatest mine = {NO_KEY, count};
    for (int i = lane_id(); i < count; i += WARP)
        mine.offer(keys[i], i);
    int index = mine.in_warp().index;
    if (lane_id() == index % WARP)
        keys[index] = NO_KEY;
    return index;
}

// Leaves only the experts of the best groups.
DEVICE void choose_groups(const route &job, Key *experts) {
    __shared__ Key groups[GROUPED_MOST_EXPERTS];
    int size = job.rows.width / job.groups;
    __syncwarp();
    for (int group = lane_id(); group < job.groups; group += WARP) {
        Key best = NO_KEY;
        Key second = NO_KEY;
        for (int i = group * size; i < (group + 1) * size; i++) {
            second = max(second, min(best, experts[i]));
            best = max(best, experts[i]);
        }
        groups[group] = job.group_top_k > 1 ? key_of(value_of(best) + value_of(second)) : best;
    }
    for (int i = 0; i < job.top_groups; i++)
        take_best(groups, job.groups);
    __syncwarp();
    for (int i = lane_id(); i < job.rows.width; i += WARP)
        if (groups[i / size] != NO_KEY)
            experts[i] = NO_KEY;
}

// Turns one token's logits into scores.
class Scorer {
  public:
    DEVICE Scorer(const route &job, const Key *logits) : sigmoid(job.sigmoid) {
        if (sigmoid)
            return;
        Key key = NO_KEY;
        for (int i = lane_id(); i < job.rows.width; i += WARP)
            key = max(key, logits[i]);
        largest = value_of(__reduce_max_sync(ALL_LANES, key));
        for (int i = lane_id(); i < job.rows.width; i += WARP)
            sum += expf(value_of(logits[i]) - largest);
        sum = warp_sum(sum);
    }

    DEVICE float operator()(float logit) const {
        return sigmoid ? 1 / (1 + expf(-logit)) : expf(logit - largest) / sum;
    }

  private:
    bool sigmoid;
    float largest = 0, sum = 0;
};

struct Route : Rowwise<route, WARP> {
    static constexpr bool WARMS = true;

    static DEVICE void run(const route &job, TokenBlock block) {
        __shared__ Key keys[GROUPED_MOST_EXPERTS]; // a lane has every 32nd
        __shared__ int chosen[GROUPED_MOST_K];
        __shared__ float weights[GROUPED_MOST_K];
        block.pass.wait();
        __syncwarp();
        with_float_type(job.rows.x.dtype, [&](auto tag) {
#pragma unroll 4
            for (int i = lane_id(); i < job.rows.width; i += WARP)
                keys[i] =
                    key_of(load_as_past_l1<tag.type>(matrix_at(&job.rows.x, 0, block.token, i)));
        });
        Scorer score(job, keys);
        for (int i = lane_id(); route_ranks_scores(&job) && i < job.rows.width; i += WARP)
            keys[i] = key_of(score(value_of(keys[i])) +
                             (job.bias.data ? load_float<true>(job.bias, 0, 0, i) : 0));
        if (job.top_groups < job.groups)
            choose_groups(job, keys);
        for (int slot = 0; slot < job.routing.k; slot++)
            chosen[slot] = take_best(keys, job.rows.width);

        float sum = 0;
        for (int slot = lane_id(); slot < job.routing.k; slot += WARP)
            sum += weights[slot] =
                score(load_float<true>(job.rows.x, 0, block.token, chosen[slot]));
        sum = job.normalise ? warp_sum(sum) + ROUTE_LEAST_SUM : 1;
        for (int slot = lane_id(); block.pass.is_real && slot < job.routing.k; slot += WARP) {
            route_store_expert(&job, block.token, slot, chosen[slot]);
            with_float_type(job.rows.y.dtype, [&](auto tag) {
                store_as<tag.type>(matrix_at(&job.rows.y, 0, block.token, slot),
                                   weights[slot] / sum * job.scale);
            });
        }
    }
};

const kernel kernels[] = {MERGED_KERNELS(ByToken<Route>)};

} // namespace

const kernel_set route_kernels = {kernels, COUNT_OF(kernels), false};

bool route_launch(const gpu_context *context, const launch *launch, kernel_status *statuses,
                  error *error) {
    return launch_by_token<Route>(context, kernels, launch, statuses, error);
}
