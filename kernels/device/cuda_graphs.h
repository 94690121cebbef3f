/*
 * Replays launches as CUDA graphs, once the same plans have come together a few times. A graph
 * costs the host almost nothing, and its kernels follow each other more closely than a stream's.
 */
#pragma once

#include "kernels/device/backend.h"

#include <cuda_runtime_api.h>

enum { CACHED_GRAPHS = 128 };

struct cached_graph {
    struct device_launch key;
    uint64_t used_at;
    int uses;
    cudaGraphExec_t graph; /* or NULL */
};

/* It starts as zeros. A graph whose plans have gone is never found again, and stays until evicted.
 */
struct graph_cache {
    struct cached_graph entries[CACHED_GRAPHS];
    uint64_t clock;
};

/* Puts the launches on the stream, and returns as a backend's launch() does. */
typedef int launches_enqueue(const void *context, const struct device_launch *queued,
                             struct error *error);

/* The graph to launch in their place, or NULL. If one is due, this first captures it. */
cudaGraphExec_t graph_cache_find(struct graph_cache *cache, const struct device_launch *queued,
                                 cudaStream_t stream, launches_enqueue *enqueue,
                                 const void *context);

void graph_cache_free(struct graph_cache *cache);
