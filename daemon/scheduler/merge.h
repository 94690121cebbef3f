/* Finds the runs that can share a launch. Only those of one priority class do. */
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

/* `leader`, then the others whose next jobs can go with its own. */
struct merged_batch merge_batch(const struct scheduler *scheduler, struct run *leader);

/*
 * Which run should go instead of `chosen`: one that is a few short jobs behind it, and then can
 * share its launch. At each of its jobs, `chosen` gives way for at most `patience_ns`.
 */
struct run *merge_give_way(const struct scheduler *scheduler, struct run *chosen,
                           const struct speed *speed, int64_t patience_ns);
