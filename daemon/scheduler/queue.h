/*
 * The runs that a device has yet to finish. Nothing can overtake what has been launched, so each
 * slice is launched only as those before it are about to end. Only the launch thread uses this.
 */
#pragma once

#include "daemon/scheduler/cohort.h"
#include "daemon/scheduler/segment.h"

/* A launch that the device has not finished. */
struct inflight_launch {
    struct device_launch queued;
    struct segment segment;
    int64_t launched_at;
};

struct queue {
    struct backend_device *device;
    int64_t slice_ns;
    void (*finished)(struct queue *queue, struct run *run);

    /* Any thread may use these two. */
    _Atomic int connected[BSK_PRIORITY_HIGH + 1];
    struct device_stats stats;

    struct error lost; /* once it is set, every run fails with it */
    struct scheduler scheduler;
    struct cohorts cohorts;
    struct inflight_launch inflight[BACKEND_SLOTS];
    int oldest, inflight_count;
    uint64_t flags_in_use, flags_to_clear; /* a bit for each of the backend's */
    int64_t last_completion;
    uint64_t last_id;
    uint64_t last_client, last_cohort;
    int64_t shared_until; /* a second after the last change of client or cohort */
};

void queue_add(struct queue *queue, struct run *run, int64_t now);

/* Each is true if it did something. */
bool queue_launch(struct queue *queue, int64_t now);
bool queue_poll(struct queue *queue, int64_t now);

static inline bool queue_is_empty(const struct queue *queue) {
    return !queue->inflight_count && scheduler_is_empty(&queue->scheduler) &&
           !cohorts_hold_any(&queue->cohorts);
}
