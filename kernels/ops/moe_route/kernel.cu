// The routing kernel. A block is one warp, and handles one token.
#include "kernels/ops/moe_route/route.h"
#include "kernels/ops/rowwise.cuh"

namespace {

// A rank as an integer with the same order. A NaN is the greatest, and none is OUT.
using Key = uint32_t;
constexpr Key OUT = 0, SIGN = 1U << 31;

DEVICE Key key_of(float rank) {
    Key bits = __float_as_uint(rank == 0 ? 0 : rank);
    return isnan(rank) ? UINT32_MAX : bits & SIGN ? ~bits : bits | SIGN;
}

DEVICE float rank_of(Key key) {
    return __uint_as_float(key & SIGN ? key ^ SIGN : ~key);
}

// Takes out the best of those that are left, and gives its index. The first wins a tie.
DEVICE int take_best(Key *keys, int count) {
    Key mine = OUT;
    int index = count;
    for (int i = lane_id(); i < count; i += WARP) {
        if (keys[i] > mine) {
            mine = keys[i];
            index = i;
        }
    }
    index =
        __reduce_min_sync(ALL_LANES, mine == __reduce_max_sync(ALL_LANES, mine) ? index : count);
    if (lane_id() == index % WARP)
        keys[index] = OUT;
    return index;
}

// Leaves only the experts of the best groups.
DEVICE void choose_groups(const route &job, Key *experts) {
    __shared__ Key groups[GROUPED_MOST_EXPERTS];
    int size = job.rows.width / job.groups;
    __syncwarp();
    for (int group = lane_id(); group < job.groups; group += WARP) {
        Key best = OUT;
        Key second = OUT;
        for (int i = group * size; i < (group + 1) * size; i++) {
            second = max(second, min(best, experts[i]));
            best = max(best, experts[i]);
        }
        groups[group] = job.group_top_k > 1 ? key_of(rank_of(best) + rank_of(second)) : best;
    }
    for (int i = 0; i < job.top_groups; i++)
        take_best(groups, job.groups);
    __syncwarp();
    for (int i = lane_id(); i < job.rows.width; i += WARP)
        if (groups[i / size] != OUT)
            experts[i] = OUT;
}

// Turns one token's logits into scores.
class Scorer {
  public:
    DEVICE Scorer(const route &job, const Key *logits) : sigmoid(job.sigmoid) {
        if (sigmoid)
            return;
        Key key = OUT;
        for (int i = lane_id(); i < job.rows.width; i += WARP)
            key = max(key, logits[i]);
        largest = rank_of(__reduce_max_sync(ALL_LANES, key));
        for (int i = lane_id(); i < job.rows.width; i += WARP)
            sum += expf(rank_of(logits[i]) - largest);
        sum = warp_sum(sum);
    }

    DEVICE float operator()(float logit) const {
        return sigmoid ? 1 / (1 + expf(-logit)) : expf(logit - largest) / sum;
    }

  private:
    bool sigmoid;
    float largest = 0, sum = 0;
};

struct Route {
    using Parameters = route;
    static constexpr int THREADS = WARP;

    HOST_DEVICE int blocks_a_token(const rowwise &) {
        return 1;
    }

    static DEVICE void run(const route &job, Row row, int) {
        __shared__ Key keys[GROUPED_MOST_EXPERTS]; // a lane has every 32nd
        __shared__ int chosen[GROUPED_MOST_K];
        __shared__ float weights[GROUPED_MOST_K];
        with_float_type(job.rows.x.dtype, [&](auto tag) {
#pragma unroll 4
            for (int i = lane_id(); i < row.width; i += WARP)
                keys[i] = key_of(load_as<tag.type>(matrix_at(&job.rows.x, 0, row.token, i)));
        });
        Scorer score(job, keys);
        for (int i = lane_id(); route_ranks_scores(&job) && i < row.width; i += WARP)
            keys[i] = key_of(score(rank_of(keys[i])) +
                             (job.bias.data ? load_float(job.bias, 0, 0, i) : 0));
        if (job.top_groups < job.groups)
            choose_groups(job, keys);
        for (int slot = 0; slot < job.routing.k; slot++)
            chosen[slot] = take_best(keys, row.width);

        float sum = 0;
        for (int slot = lane_id(); slot < job.routing.k; slot += WARP)
            sum += weights[slot] = score(load_float(job.rows.x, 0, row.token, chosen[slot]));
        sum = job.normalise ? warp_sum(sum) + ROUTE_LEAST_SUM : 1;
        for (int slot = lane_id(); slot < job.routing.k; slot += WARP) {
            route_store_expert(&job, row.token, slot, chosen[slot]);
            with_float_type(job.rows.y.dtype, [&](auto tag) {
                store_as<tag.type>(matrix_at(&job.rows.y, 0, row.token, slot),
                                   weights[slot] / sum * job.scale);
            });
        }
    }
};

const kernel kernels[] = {rowwise_kernel<Route>()};

} // namespace

const kernel_set route_kernels = {kernels, COUNT_OF(kernels), false};

bool route_launch(const gpu_context *context, const launch *launch, kernel_status *, error *error) {
    return rowwise_launch<Route>(context, kernels, launch, error);
}
