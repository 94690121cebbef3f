/* Turns a router's logits into each token's experts, and their weights. */
#include "kernels/ops/grouped_gemm/grouped.h"
#include "kernels/ops/moe_route/signature.h"
#include "kernels/ops/rowwise.h"

enum { MOST_EXPERTS = 4096, MOST_GROUP_TOP_K = 2 };

struct route {
    struct rowwise rows; /* x is the logits, and y the weights */
    struct routing routing;
    struct matrix bias;
    int32_t groups, top_groups, group_top_k;
    float scale;
    bool sigmoid, normalise;
};

static bool check_groups(const bsk_moe_route *asked, uint32_t experts, uint32_t k,
                         struct error *error) {
    if (!asked->groups || experts % asked->groups || asked->top_groups > asked->groups)
        return fail(error, BSK_INVALID,
                    "groups is %u and top_groups %u; the first must divide the %u experts, and the "
                    "second be no greater",
                    asked->groups, asked->top_groups, experts);
    uint32_t size = experts / asked->groups;
    if (k > asked->top_groups * size)
        return fail(error, BSK_INVALID,
                    "a token is to choose %u experts, but has only %u to choose from", k,
                    asked->top_groups * size);
    return (asked->group_top_k >= 1 && asked->group_top_k <= min64(size, MOST_GROUP_TOP_K)) ||
           fail(error, BSK_INVALID,
                "group_top_k is %u, but must be 1 or 2, and at most a group's %u experts",
                asked->group_top_k, size);
}

static bool check_shapes(const bsk_moe_route *asked, struct error *error) {
    const int64_t *logits = asked->logits.shape;
    const int64_t chosen[] = {logits[0], asked->experts.shape[1]};
    if (logits[1] > MOST_EXPERTS)
        return fail(error, BSK_LIMIT, "logits is %s; the limit is %d experts",
                    tensor_shape(&asked->logits).text, MOST_EXPERTS);
    return grouped_expect_shape(&OPERAND(asked, experts), 2, chosen, "[tokens, k]", error) &&
           grouped_expect_shape(&OPERAND(asked, weights), 2, chosen, "[tokens, k]", error) &&
           (!asked->bias.rank ||
            grouped_expect_shape(&OPERAND(asked, bias), 1, &logits[1], "[experts]", error));
}

static bool check(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error) {
    const bsk_moe_route *asked = (const bsk_moe_route *)given;
    struct route route = {.bias = matrix_of(&asked->bias),
                          .groups = (int32_t)asked->groups,
                          .top_groups = (int32_t)asked->top_groups,
                          .group_top_k = (int32_t)asked->group_top_k,
                          .scale = asked->scale,
                          .sigmoid = (asked->flags & BSK_ROUTE_SIGMOID) != 0,
                          .normalise = (asked->flags & BSK_ROUTE_NORMALISE) != 0};
    (void)context;
    if (!check_shapes(asked, error) ||
        !grouped_check_routing(&asked->experts, &route.routing, error) ||
        !rowwise_check(&asked->logits, &asked->logits, 1, &route.rows, job, error) ||
        !check_groups(asked, (uint32_t)route.rows.width, (uint32_t)route.routing.k, error))
        return false;
    route.rows.y = matrix_of(&asked->weights);
    JOB_SET_PARAMETERS(job, route);
    return isfinite(route.scale) ||
           fail(error, BSK_INVALID, "scale is %g, but must be finite", route.scale);
}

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
    struct candidate groups[MOST_EXPERTS] = {0};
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

static void store_expert(const struct matrix *chosen, int64_t token, int32_t slot, int32_t expert) {
    void *to = matrix_at(chosen, 0, token, slot);
    if (chosen->dtype == BSK_I64)
        *(int64_t *)to = expert;
    else
        *(int32_t *)to = expert;
}

static void run_token(const void *parameters, int64_t token) {
    const struct route *route = parameters;
    const float least_sum = 1e-20F; /* as DeepSeek adds, in case every score underflows */
    float scores[MOST_EXPERTS] = {0};
    struct candidate experts[MOST_EXPERTS] = {0};
    for (int32_t i = 0; i < route->rows.width; i++) {
        scores[i] = rowwise_get(&route->rows.x, token, i);
        experts[i] = (struct candidate){scores[i]};
    }
    to_scores(route, scores);
    /* Otherwise the logits give the same order, and keep apart those whose scores round alike. */
    if (route->bias.data || route->group_top_k > 1)
        for (int32_t i = 0; i < route->rows.width; i++)
            experts[i].rank = scores[i] + (route->bias.data ? rowwise_get(&route->bias, 0, i) : 0);
    if (route->top_groups < route->groups)
        choose_groups(route, experts);

    float weights[GROUPED_MOST_K];
    float sum = least_sum;
    for (int32_t slot = 0; slot < route->routing.k; slot++) {
        int32_t expert = take_best(experts, route->rows.width);
        store_expert(&route->routing.chosen, token, slot, expert);
        sum += weights[slot] = scores[expert];
    }
    for (int32_t slot = 0; slot < route->routing.k; slot++)
        rowwise_set(&route->rows.y, token, slot,
                    weights[slot] / (route->normalise ? sum : 1) * route->scale);
}

static void run_cpu(const struct launch *launch, struct kernel_status *status) {
    (void)status;
    rowwise_run_cpu(launch, run_token);
}

const struct op moe_route_op = {.signature = &moe_route_signature,
                                .label = "bsk moe_route",
                                .check = check,
                                .run_cpu = run_cpu};
