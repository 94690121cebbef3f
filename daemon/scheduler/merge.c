#include "daemon/scheduler/merge.h"

enum { MOST_CANDIDATES = 64, MOST_JOBS_BEHIND = 8 };

struct candidates {
    struct run *runs[MOST_CANDIDATES];
    int count;
};

/* Takes only a tenant's oldest few runs, so that a long queue costs nothing here. */
static void add_candidates(const struct fair_share_node *tenant, const struct run *except,
                           struct candidates *found) {
    int taken = 0;
    list_for_each (work, &tenant->members) {
        struct run *run = CONTAINER_OF(work, struct run, task.link);
        if (found->count == MOST_CANDIDATES || taken++ == MERGED_JOBS || run->client->gone)
            return;
        if (run != except)
            found->runs[found->count++] = run;
    }
}

static void list_candidates(const struct scheduler *scheduler, const struct run *except,
                            struct candidates *found) {
    found->count = 0;
    list_for_each (user, &scheduler->classes[except->client->tenant.priority].members) {
        list_for_each (tenant, &CONTAINER_OF(user, struct fair_share_node, link)->members) {
            if (found->count == MOST_CANDIDATES)
                return;
            add_candidates(CONTAINER_OF(tenant, struct fair_share_node, link), except, found);
        }
    }
}

/* A job on host memory would slow the others to the speed of the bus, unless theirs are too. */
static bool can_share(const struct job *a, const struct job *b) {
    return a->op == b->op && a->on_host == b->on_host && a->merge.tokens && b->merge.tokens &&
           a->merge.weight == b->merge.weight && a->merge.second_weight == b->merge.second_weight &&
           a->merge.dtype == b->merge.dtype && a->merge.shape == b->merge.shape;
}

struct merged_batch merge_batch(const struct scheduler *scheduler, struct run *leader) {
    const struct job *job = run_job(leader);
    struct merged_batch batch = {{leader}, 1};
    struct candidates others;
    if (!job->merge.tokens)
        return batch;
    list_candidates(scheduler, leader, &others);
    int32_t tokens = job->merge.tokens;
    for (int i = 0; i < others.count && batch.count < MERGED_JOBS; i++) {
        struct run *run = others.runs[i];
        if (run->next_part == leader->next_part && can_share(job, run_job(run)) &&
            tokens + run_job(run)->merge.tokens <= GEMM_FEW_TOKENS) {
            tokens += run_job(run)->merge.tokens;
            batch.runs[batch.count++] = run;
        }
    }
    return batch;
}

static int64_t job_ns(const struct job *job, const struct speed *speed) {
    return (int64_t)(slice_guess_part_ns(job, speed) * (double)max64(job->parts, 1));
}

static bool catches_up(const struct run *run, const struct job *goal, const struct speed *speed,
                       int64_t within_ns) {
    const struct job *end =
        run->jobs + min64((int64_t)run->count, (int64_t)run->next_job + 1 + MOST_JOBS_BEHIND);
    for (const struct job *job = run_job(run); job < end && within_ns >= 0; job++) {
        if (can_share(goal, job))
            return job > run_job(run) && goal->merge.tokens + job->merge.tokens <= GEMM_FEW_TOKENS;
        if (job->may_fault)
            return false;
        within_ns -= job_ns(job, speed);
    }
    return false;
}

struct run *merge_give_way(const struct scheduler *scheduler, struct run *chosen,
                           const struct speed *speed, int64_t patience_ns) {
    const struct job *job = run_job(chosen);
    struct candidates others;
    if (!job->merge.weight || chosen->next_part)
        return chosen;
    list_candidates(scheduler, chosen, &others);
    for (int i = 0; i < others.count; i++) {
        if (catches_up(others.runs[i], job, speed, patience_ns - chosen->yielded_ns)) {
            chosen->yielded_ns += job_ns(run_job(others.runs[i]), speed);
            return others.runs[i];
        }
    }
    return chosen;
}
