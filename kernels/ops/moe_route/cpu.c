#include "kernels/ops/moe_route/route.h"

/* Something that may be chosen: an expert, or a group of them. */
struct candidate {
    float rank;
    bool is_out;
};

/*
 * Takes out the best of those that are left, and gives its index. The first wins a tie. A NaN is
 * the best, as in torch.topk, so that it reaches the weights.
 */
static int32_t take_best(struct candidate *all, int32_t count) {
    int32_t best = 0;
    for (int32_t i = 1; i < count; i++)
        if (all[best].is_out ||
            (!all[i].is_out && !isnan(all[best].rank) && !(all[i].rank <= all[best].rank)))
            best = i;
    all[best].is_out = true;
    return best;
}

/* Leaves only the experts of the best groups. */
static void choose_groups(const struct route *route, struct candidate *experts) {
    struct candidate groups[GROUPED_MOST_EXPERTS] = {0};
    int32_t size = route->rows.width / route->groups;
    for (int32_t group = 0; group < route->groups; group++) {
        struct candidate *members = experts + (ptrdiff_t)group * size;
        for (int32_t i = 0; i < route->group_top_k; i++)
            groups[group].rank += members[take_best(members, size)].rank;
    }
    for (int32_t i = 0; i < route->top_groups; i++)
        take_best(groups, route->groups);
    for (int32_t group = 0; group < route->groups; group++)
        for (int32_t i = 0; i < size; i++)
            experts[group * size + i].is_out = !groups[group].is_out;
}

/* In place of the logits. */
static void to_scores(const struct route *route, float *values) {
    float largest = -INFINITY;
    double sum = 0;
    for (int32_t i = 0; i < route->rows.width; i++)
        largest = fmaxf(largest, values[i]);
    for (int32_t i = 0; i < route->rows.width; i++) {
        values[i] = route->sigmoid ? 1 / (1 + expf(-values[i])) : expf(values[i] - largest);
        sum += values[i];
    }
    for (int32_t i = 0; !route->sigmoid && i < route->rows.width; i++)
        values[i] /= (float)sum;
}

static void run_token(const void *parameters, int32_t token, struct kernel_status *status) {
    (void)status;
    const struct route *route = parameters;
    float scores[GROUPED_MOST_EXPERTS] = {0};
    struct candidate experts[GROUPED_MOST_EXPERTS] = {0};
    for (int32_t i = 0; i < route->rows.width; i++) {
        scores[i] = rowwise_get(&route->rows.x, token, i);
        experts[i] = (struct candidate){scores[i]};
    }
    to_scores(route, scores);
    if (route_ranks_scores(route))
        for (int32_t i = 0; i < route->rows.width; i++)
            experts[i].rank = scores[i] + (route->bias.data ? rowwise_get(&route->bias, 0, i) : 0);
    if (route->top_groups < route->groups)
        choose_groups(route, experts);

    float weights[GROUPED_MOST_K];
    float sum = ROUTE_LEAST_SUM;
    for (int32_t slot = 0; slot < route->routing.k; slot++) {
        int32_t expert = take_best(experts, route->rows.width);
        route_store_expert(route, token, slot, expert);
        sum += weights[slot] = scores[expert];
    }
    for (int32_t slot = 0; slot < route->routing.k; slot++)
        rowwise_set(&route->rows.y, token, slot,
                    weights[slot] / (route->normalise ? sum : 1) * route->scale);
}

void route_cpu(const struct launch *launch, struct kernel_status *statuses) {
    run_by_token(launch, statuses, run_token);
}
