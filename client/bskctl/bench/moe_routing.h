/*
 * The routings that the calls of `bench moe` take turns on. In the last of them the sampled tokens
 * all choose the sampled experts, which are the same at every point.
 */
#pragma once

#include "client/bskctl/bench/moe_cases.h"
#include "verify/moe_reference.h"

enum { MOST_ROUTINGS = 16 };

struct routings {
    const struct moe_model *model;
    bool skewed; /* the nth most popular expert is drawn 1/n as often; or else all equally */
    int64_t tokens, count;
};

/* Fills `experts`, [count, tokens, k]. Returns the mean number of distinct experts in a routing. */
double routings_draw(const struct routings *routings, int32_t *experts);

/* Sets the tokens and experts of `sample`, for an x of `tokens`. `experts` is room for k. */
void routings_sample(const struct moe_model *model, int64_t tokens, int32_t *experts,
                     struct moe_sample *sample);
