/* Finds the runs that can share a launch. They are always of one priority class. */
#pragma once

#include "daemon/scheduler/slice.h"
#include "daemon/scheduler/task.h"

struct merged_batch {
    struct run *runs[MERGED_JOBS];
    int count;
};

static inline const struct job *run_job(const struct run *run) {
    return &run->jobs[run->next_job];
}

/* Gives `leader`, then the other runs whose next jobs can merge with its next job. */
struct merged_batch merge_batch(const struct scheduler *scheduler, struct run *leader);

/*
 * The run to launch: `chosen`, or one that is a few short jobs behind it and can then merge with
 * it. At each of its jobs, `chosen` gives way for at most `patience_ns`.
 */
struct run *merge_give_way(const struct scheduler *scheduler, struct run *chosen,
                           const struct speed *speed, int64_t patience_ns);
