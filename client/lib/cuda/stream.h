/* Has a CUDA stream, or the graph that it is capturing, ring a doorbell. */
#pragma once

#include "client/lib/cuda/driver.h"
#include "proto/doorbell.h"

/* A doorbell page as streams see it. All zeros until it is pinned. */
struct pinned_page {
    void *context;
    uint64_t address;
};

struct stream {
    bsk_stream handle;
    uint64_t id; /* the stream's, or if it is capturing the capture's */
    void *graph; /* NULL unless it is capturing */
    struct context_guard guard;
};

/* Enters this thread's CUDA context, else the primary one of the device with this UUID. */
bool stream_open(bsk_stream handle, const char *uuid, struct stream *stream, struct error *error);
void stream_close(struct stream *stream);

/* For a caller that has entered a context itself: sets the id and the graph. */
bool stream_describe(struct stream *stream, struct error *error);

bool stream_pin(const struct stream *stream, struct doorbell_page *page, struct pinned_page *pinned,
                struct error *error);
bool stream_ring(const struct stream *stream, const struct pinned_page *pinned, uint32_t index,
                 struct error *error);

/* Clears `flag` once the graph and all that was made from it have gone; at once if this fails. */
bool stream_watch_graph(const struct stream *stream, atomic_bool *flag, struct error *error);

/* These do nothing if it was never pinned. */
void pinned_wait_for_streams(const struct pinned_page *pinned);
void pinned_release(const struct pinned_page *pinned, struct doorbell_page *page);
