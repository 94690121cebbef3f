/* What `bench layers` times: formats, models' layers, and numbers of tokens. */
#pragma once

#include "client/bskctl/bench/bench.h"

/* Up to 32 tokens a time is also set against the memory bound. */
#define BOUNDED_TOKEN_COUNTS(X) X(1) X(8) X(24)
#define LAYER_TOKEN_COUNTS(X) BOUNDED_TOKEN_COUNTS(X) X(48) X(96) X(192) X(384) X(1000) X(4096)

enum { MOST_BOUNDED_TOKENS = 32, LAYER_BLOCK = 128, LAYERS_A_MODEL = 4 };

/* The daemon makes each from BF16 values. */
struct layer_format {
    const char *name;
    struct format_case format;
    double density; /* of its blocks; 0 if it has none */
    bool in_step;   /* a whole decoding step is timed too */
};

/* NULL if `bench layers` has no such format. */
const struct layer_format *layer_format_named(const char *name);

struct model {
    const char *name;
    int64_t hidden, inner, key_value; /* widths */
    int step_blocks;                  /* in the step that is timed, or 0 for no step */
};

struct layer {
    const char *model, *name;
    int64_t features, depth;
};

/* The parts of the tables that the command line asks for. */
struct layer_cases {
    const struct layer_format *formats;
    const struct model *models;
    size_t format_count, model_count;
};

bool layer_cases_choose(const struct options *options, struct layer_cases *cases,
                        struct error *error);

/* The fused layers of one transformer block, in order. They shrink in a small run. */
struct layer model_layer(const struct bench *bench, const struct model *model, size_t index);
