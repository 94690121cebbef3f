/*
 * A gpu_context, with its scratch memory, for each stream that has direct jobs in flight, and for
 * each stream of each graph. Graphs can run at the same time, wherever they were captured.
 *
 * Scratch memory grows to what the jobs need. A context whose stream is idle, or whose graph has
 * gone, goes to the next stream or graph that needs one.
 */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/direct/device.h"

struct stream_context;

struct stream_contexts {
    const struct gpu *gpu;
    cudaStream_t setup;            /* on which a graph's counters are cleared */
    pthread_mutex_t lock;          /* guards the list, and whom each context is for */
    struct stream_context *newest; /* of a list that only grows */
};

bool stream_contexts_start(struct stream_contexts *contexts, const struct gpu *gpu,
                           struct error *error);

/* Once every stream is idle and every graph has gone. */
void stream_contexts_stop(struct stream_contexts *contexts);

/* Gives the stream's context to the calling thread alone. A graph's becomes a user of `weights`. */
bool stream_contexts_enter(struct stream_contexts *contexts, const struct direct_stream *stream,
                           const struct table *weights, const struct gpu_context **context,
                           struct error *error);

/* After the launches. */
bool stream_contexts_leave(const struct gpu_context *context, struct error *error);

/* As the members of struct direct_backend. */
bool stream_contexts_trim(struct stream_contexts *contexts);
void stream_contexts_wait(struct stream_contexts *contexts);
