/* What `bench moe` times: formats, models' layers of experts, and numbers of tokens. */
#pragma once

#include "client/bskctl/bench/layers_cases.h"

#define MOE_TOKEN_COUNTS(X) X(1) X(8) X(64) X(512) X(4096)

enum { MOE_FORMATS = 7, MOE_MODELS = 3, MOE_MOST_TOKENS = 4096 };
enum { MOST_EXPERTS = 128, MOST_TOP_K = 8 }; /* of those models */

struct moe_model {
    const char *name;
    int64_t top_k, experts, hidden, inner;
};

/* Those that the command line asks for. */
struct moe_cases {
    const struct layer_format *formats[MOE_FORMATS];
    struct moe_model models[MOE_MODELS];
    size_t format_count, model_count;
};

bool moe_cases_choose(const struct options *options, struct moe_cases *cases, struct error *error);

/* For a small run: one model, with fewer and smaller experts. */
void moe_cases_shrink(struct moe_cases *cases, int64_t divisor);
