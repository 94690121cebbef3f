/*
 * What the event loop hands to a launch thread and, when it is done, gets back. In between, only
 * the launch thread touches it.
 */
#pragma once

#include "base/histogram.h"
#include "daemon/scheduler/fair_share.h"
#include "kernels/device/backend.h"

#include <stdatomic.h>

struct task {
    struct list link;
    enum { TASK_RUN, TASK_RELEASE, TASK_DOORBELL_SET, TASK_DOORBELL_BINDING, TASK_DISCONNECT } kind;
    void (*done)(struct task *task); /* called on the event loop */
};

/* A client, as the launch thread knows it. It must outlive its runs. */
struct client_state {
    uint64_t id;
    struct tenant tenant;
    atomic_bool gone;       /* its jobs that have not been launched are dropped */
    struct task disconnect; /* posted once it is gone */
    _Atomic uint64_t jobs, device_ns;
    _Atomic uint32_t open_runs;
    struct histogram latencies;
};

/* What a device has done since the start. */
struct device_stats {
    _Atomic uint64_t jobs; /* completed */
    _Atomic uint64_t launches, launched_jobs, busy_ns;
    struct histogram handoffs, latencies; /* of runs: until the first launch, and until the end */
};

/* Jobs to run in order. Once one is known to have failed, the rest are skipped. */
struct run {
    struct task task;
    struct client_state *client;
    const struct job *jobs;
    size_t count;
    uint64_t *job_ns; /* NULL, or zeros that get each job's time on the device */
    bool
        is_packing; /* it fills a weight: it takes its client's time, but is not counted as a job */
    struct error error; /* the outcome */

    /* The queue's own. */
    size_t next_job;
    int64_t next_part;
    double part_ns;     /* of the next job, once a slice of it has shown that */
    int64_t yielded_ns; /* time given to runs that were about to catch up with that job */
    int64_t arrived_at;
    bool started;
    int launches; /* in flight */

    /* Also the queue's. These start as zeros, and last from one run of a plan to the next. */
    uint64_t id;
    bool recurs;
    int flag;        /* the backend's, which is its alone while it has launches in flight */
    double slowness; /* its work takes about this many times its least time */
    double recent_ns, recent_least_ns; /* decaying sums */
};

/* Memory that no job uses any more, to be freed in a gap between launches. */
struct release {
    struct task task;
    struct memory memory;
};
