#include "kernels/device/cuda_graphs.h"

enum { USES_BEFORE_CAPTURE = 8 }; /* a capture costs as much as tens of replays save */

/* A graph has the addresses of its slot's statuses, and of its flags. */
static bool are_alike(const struct device_launch *a, const struct device_launch *b) {
    bool alike = a->launch.count == b->launch.count && a->length == b->length &&
                 a->slot == b->slot && a->launch.parts.begin == b->launch.parts.begin;
    for (int i = 0; alike && i < a->launch.count; i++)
        alike = a->runs[i] == b->runs[i] && a->launch.jobs[i] == b->launch.jobs[i] &&
                a->flags[i] == b->flags[i];
    return alike;
}

static void evict(struct cached_graph *entry) {
    if (entry->graph)
        cudaGraphExecDestroy(entry->graph);
    *entry = (struct cached_graph){0};
}

static struct cached_graph *entry_for(struct graph_cache *cache,
                                      const struct device_launch *queued) {
    struct cached_graph *oldest = cache->entries;
    for (struct cached_graph *entry = oldest; entry < cache->entries + CACHED_GRAPHS; entry++) {
        if (are_alike(&entry->key, queued))
            return entry;
        if (entry->used_at < oldest->used_at)
            oldest = entry;
    }
    evict(oldest);
    oldest->key = *queued;
    return oldest;
}

/* NULL if it fails. The launches then go on the stream, which reports any error that lasts. */
static cudaGraphExec_t capture(const struct device_launch *queued, cudaStream_t stream,
                               launches_enqueue *enqueue, const void *context) {
    cudaGraph_t captured = NULL;
    cudaGraphExec_t graph = NULL;
    struct error ignored;
    if (cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed) == cudaSuccess) {
        bool is_whole = enqueue(context, queued, &ignored) == queued->length;
        if (cudaStreamEndCapture(stream, &captured) != cudaSuccess || !is_whole ||
            cudaGraphInstantiate(&graph, captured, 0) != cudaSuccess)
            graph = NULL;
    }
    if (captured)
        cudaGraphDestroy(captured);
    cudaGetLastError();
    return graph;
}

cudaGraphExec_t graph_cache_find(struct graph_cache *cache, const struct device_launch *queued,
                                 cudaStream_t stream, launches_enqueue *enqueue,
                                 const void *context) {
    if (!queued->recurs || queued->launch.parts.end < queued->launch.jobs[0]->parts)
        return NULL;
    struct cached_graph *entry = entry_for(cache, queued);
    entry->used_at = ++cache->clock;
    if (!queued->may_stall || entry->uses == USES_BEFORE_CAPTURE)
        return entry->graph;
    if (++entry->uses == USES_BEFORE_CAPTURE)
        entry->graph = capture(queued, stream, enqueue, context);
    return entry->graph;
}

void graph_cache_free(struct graph_cache *cache) {
    for (struct cached_graph *entry = cache->entries; entry < cache->entries + CACHED_GRAPHS;
         entry++)
        evict(entry);
}
