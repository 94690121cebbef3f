/* Finds the runs that can share a launch. They are always of one priority class. */
#pragma once

#include "daemon/scheduler/slice.h"
#include "daemon/scheduler/task.h"

struct merged_batch {
    struct run *runs[MERGED_JOBS];
    int count;
};

enum { MOST_CANDIDATES = 64 };

/* Waiting runs of a batch's class. */
struct candidates {
    struct run *runs[MOST_CANDIDATES];
    int count;
};

static inline const struct job *run_job(const struct run *run) {
    return &run->jobs[run->next_job];
}

/* Gives `leader`, and the runs whose next jobs can merge with its next job, in the order of ids. */
struct merged_batch merge_batch(const struct scheduler *scheduler, struct run *leader);

/* Whether each run has a job this far ahead of its next, and those jobs can merge too. */
bool merge_holds_at(const struct merged_batch *batch, int ahead);

/* The runs outside a batch. A full one has none. */
void merge_list_others(const struct scheduler *scheduler, const struct merged_batch *batch,
                       struct candidates *found);

/* Whether one of them has reached the weight that `goal` reads, or can do so within this time. */
bool merge_can_meet(const struct candidates *others, const struct job *goal,
                    const struct speed *speed, int64_t within_ns);

/*
 * The run to launch: `chosen`, or one that is a few short jobs behind it and can then merge with
 * it. At each of its jobs, `chosen` gives way for at most `patience_ns`.
 */
struct run *merge_give_way(const struct scheduler *scheduler, struct run *chosen,
                           const struct speed *speed, int64_t patience_ns);
