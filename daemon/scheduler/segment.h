/*
 * Decides what one time slice holds: a slice of a long job, or several short jobs in a row. Those
 * are launched back to back, with nothing between them, so that each kernel can overlap the last.
 */
#pragma once

#include "daemon/scheduler/merge.h"

struct segment {
    struct merged_batch batch;
    struct range parts; /* of each run's next job */
    int length;         /* in jobs. Those after the first are whole */
    int64_t ns;         /* an estimate */
    double least_ns;    /* from the jobs' costs alone */
};

struct segment_limits {
    int64_t ns;
    int64_t patience_ns; /* as for merge_give_way() */
};

/* The next work of `leader`, and of the runs that can merge with it. */
struct segment segment_form(const struct scheduler *scheduler, struct run *leader,
                            const struct speed *speed, struct segment_limits limits);

/* Corrects a run's later estimates by the time that a segment with this `job` first has taken. */
void segment_learn(const struct segment *segment, struct run *run, const struct job *job,
                   int64_t held_ns);
