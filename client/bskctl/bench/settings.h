/* The options of `bskctl bench`, parsed. */
#pragma once

#include "client/bskctl/options.h"

enum { MOST_REPEATS = 32 };

extern const char *const cache_names[];

/* Zeros stand for what the command line did not give. */
struct settings {
    int64_t repeats;
    int64_t shape[3], block[2];
    double density; /* negative if not given */
    bsk_dtype dtype;
    bool power_law;
    int64_t batch, heads, tokens, context;
    int cache; /* a place in cache_names; negative if not given */
};

bool settings_read(const struct options *options, struct settings *settings, struct error *error);

static inline int64_t given_or(int64_t given, int64_t usual) {
    return given ? given : usual;
}

/* option_choice(), with an error that lists the `names`. They end with NULL. */
bool settings_choose(const struct options *options, enum option_id id, const char *const *names,
                     int *choice, struct error *error);
