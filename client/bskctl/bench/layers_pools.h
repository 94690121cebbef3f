/* The memory of `bench layers`. Random values are made once, and every operand is a view of them.
 */
#pragma once

#include "client/bskctl/bench/layers_cases.h"

enum {
    MOST_WEIGHTS = 256,  /* in a sequence */
    VIEW_ALIGNMENT = 256 /* elements */
};

/* In elements. Start from zeros. */
struct pool_sizes {
    int64_t w, x, y, tokens;
};

/* Makes room for `outputs` products on this layer, each with a y of its own. */
void pool_sizes_include(struct pool_sizes *sizes, struct layer layer, int64_t tokens,
                        int64_t outputs);

struct pools {
    struct guarded_tensor w, x;        /* random */
    struct guarded_tensor y, peer_y;   /* the host's copies stay poisoned */
    struct guarded_tensor q, x_scales; /* for a quantise job to write */
};

/* Destroy them even on failure. */
bool pools_create(const struct bench *bench, struct pool_sizes sizes, struct pools *pools,
                  struct error *error);
void pools_destroy(struct pools *pools);

/* A row-major matrix that starts at element `first`. It has no guards, and is not destroyed. */
struct guarded_tensor pool_matrix(const struct guarded_tensor *pool, int64_t first, int64_t rows,
                                  int64_t cols);
