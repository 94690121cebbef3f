#include "client/bskctl/bench/moe_routing.h"

/* Each point's first and last, and from 64 tokens its middle one. */
static const int64_t sampled_tokens[MOE_SAMPLED_TOKENS] = {0, 7, 31, 63, 255, 511, 2047, 4095};

/* The experts in a fixed, random order. The sampled ones come first. */
static void order_experts(const struct moe_model *model, int32_t *order) {
    for (int32_t i = 0; i < model->experts; i++)
        order[i] = i;
    random_shuffle(&(struct random){0}, order, model->experts);
}

static int64_t sampled_token_count(int64_t tokens) {
    int64_t count = 0;
    while (count < MOE_SAMPLED_TOKENS && sampled_tokens[count] < tokens)
        count++;
    return count;
}

void routings_sample(const struct moe_model *model, int64_t tokens, int32_t *experts,
                     struct moe_sample *sample) {
    int32_t order[MOST_EXPERTS];
    order_experts(model, order);
    memcpy(experts, order, (size_t)model->top_k * sizeof *experts);
    sample->tokens = sampled_tokens;
    sample->token_count = sampled_token_count(tokens);
    sample->experts = experts;
    sample->k = model->top_k;
}

/* k distinct ranks of popularity, from 0. A skewed draw keeps rank r one time in r + 1. */
static void draw_ranks(const struct routings *routings, struct random *random, int32_t *ranks) {
    bool taken[MOST_EXPERTS] = {0};
    for (int64_t slot = 0; slot < routings->model->top_k;) {
        int64_t rank = random_below(random, routings->model->experts);
        if (taken[rank] || (routings->skewed && random_below(random, rank + 1)))
            continue;
        taken[rank] = true;
        ranks[slot++] = (int32_t)rank;
    }
}

/*
 * Replaces ranks by experts, and returns how many there are. As each rank first appears, it gets
 * the next expert of the order, starting at `first`.
 */
static int64_t assign_experts(const struct moe_model *model, int64_t first, int32_t *choices,
                              int64_t count) {
    int32_t order[MOST_EXPERTS];
    int32_t expert_of[MOST_EXPERTS];
    int64_t distinct = 0;
    order_experts(model, order);
    memset(expert_of, -1, sizeof expert_of);
    for (int64_t i = 0; i < count; i++) {
        if (expert_of[choices[i]] < 0)
            expert_of[choices[i]] = order[(first + distinct++) % model->experts];
        choices[i] = expert_of[choices[i]];
    }
    return distinct;
}

/* Each routing starts k further along the order, so calls of one token go round all the experts. */
double routings_draw(const struct routings *routings, int32_t *experts) {
    struct random random = {(uint64_t)routings->tokens};
    int64_t k = routings->model->top_k;
    int64_t distinct = 0;
    for (int64_t from_last = 0; from_last < routings->count; from_last++) {
        int32_t *choices = experts + (routings->count - 1 - from_last) * routings->tokens * k;
        for (int64_t token = 0; token < routings->tokens; token++)
            draw_ranks(routings, &random, choices + token * k);
        for (int64_t i = 1; !from_last && i < sampled_token_count(routings->tokens); i++)
            memcpy(choices + sampled_tokens[i] * k, choices, (size_t)k * sizeof *choices);
        distinct += assign_experts(routings->model, from_last * k, choices, routings->tokens * k);
    }
    return (double)distinct / (double)routings->count;
}
