/*
 * How everything is timed. Kernel time is the median of some launches, queued back to back after a
 * rest, each between two CUDA events and with the L2 flushed before it.
 */
#pragma once

#include "base/clock.h"
#include "client/bskctl/bench/bench.h"

struct timing {
    double us;     /* the median */
    double spread; /* from the 10th to the 90th percentile, over the median */
    double p99_us, max_us;
};

/* Sorts `seconds`. */
struct timing timing_of(double *seconds, size_t count);

/* The daemon's own measure of `job`. */
bool time_in_daemon(const struct bench *bench, const bsk_job *job, struct timing *timing,
                    struct error *error);

/* Something to repeat. */
struct action {
    bool (*run)(const void *context, struct error *error);
    const void *context;
};

/* By the host's clock, with a pause of about `pause_ns` before each round. */
bool time_on_host(struct action action, size_t rounds, int64_t pause_ns, struct timing *timing,
                  struct error *error);

/* From bsk_plan_run()'s call to its return. */
bool time_plan(const struct bench *bench, bsk_plan plan, size_t rounds, int64_t pause_ns,
               struct timing *timing, struct error *error);

/* From bsk_run()'s call to its return. */
bool time_as_client(const struct bench *bench, const bsk_job *job, size_t rounds, int64_t pause_ns,
                    struct timing *timing, struct error *error);
