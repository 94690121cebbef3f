/* Times a piece of work, or two against each other, each in a CUDA graph. */
#pragma once

#include "client/bskctl/bench/timing.h"

typedef bool enqueue_function(const void *context, bsk_stream stream, struct error *error);

/*
 * Each graph repeats its work until both last about as long, and at least `least_us`. They are
 * replayed in turn, with no pause, so that both meet the same clocks.
 */
struct graph_pair {
    enqueue_function *enqueue;
    const void *contexts[2]; /* the second may be NULL, to time the first alone */
    size_t replays;          /* up to MOST_REPEATS */
    double least_us;
};

/* Each time is of one call of `enqueue`. */
bool time_graph_pair(const struct graph_pair *pair, struct timing timings[2], struct error *error);

/* Only within a pair's `enqueue`: cuBLAS on a dense product, as PyTorch's linear() calls it. */
bool cublas_linear(const bsk_gemm *gemm, struct error *error);
