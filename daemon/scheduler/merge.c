#include "daemon/scheduler/merge.h"

#include "base/clock.h"

enum { MOST_JOBS_BEHIND = 8 };

static bool is_in(const struct merged_batch *batch, const struct run *run) {
    for (int i = 0; i < batch->count; i++)
        if (batch->runs[i] == run)
            return true;
    return false;
}

/* Takes only a tenant's oldest few runs, so that a long queue costs nothing here. */
static void add_candidates(const struct fair_share_node *tenant, const struct merged_batch *except,
                           struct candidates *found) {
    int taken = 0;
    list_for_each (work, &tenant->members) {
        struct run *run = CONTAINER_OF(work, struct run, task.link);
        if (found->count == MOST_CANDIDATES || taken++ == MERGED_JOBS || run->client->gone)
            return;
        if (!is_in(except, run))
            found->runs[found->count++] = run;
    }
}

void merge_list_others(const struct scheduler *scheduler, const struct merged_batch *batch,
                       struct candidates *found) {
    found->count = 0;
    if (batch->count == MERGED_JOBS)
        return;
    list_for_each (user, &scheduler->classes[batch->runs[0]->client->tenant.priority].members) {
        list_for_each (tenant, &CONTAINER_OF(user, struct fair_share_node, link)->members) {
            if (found->count == MOST_CANDIDATES)
                return;
            add_candidates(CONTAINER_OF(tenant, struct fair_share_node, link), batch, found);
        }
    }
}

/* A job on host memory would slow the others to the speed of the bus, unless theirs are too. */
static bool can_share(const struct job *a, const struct job *b) {
    return a->op == b->op && a->on_host == b->on_host && a->merge.tokens && b->merge.tokens &&
           a->merge.weight == b->merge.weight && a->merge.second_weight == b->merge.second_weight &&
           a->merge.dtype == b->merge.dtype && a->merge.shape == b->merge.shape;
}

static void insert(struct merged_batch *batch, struct run *run) {
    int place = batch->count++;
    for (; place > 0 && batch->runs[place - 1]->id > run->id; place--)
        batch->runs[place] = batch->runs[place - 1];
    batch->runs[place] = run;
}

struct merged_batch merge_batch(const struct scheduler *scheduler, struct run *leader) {
    const struct job *job = run_job(leader);
    struct merged_batch batch = {{leader}, 1};
    struct candidates others;
    if (!job->merge.tokens)
        return batch;
    merge_list_others(scheduler, &batch, &others);
    int32_t tokens = job->merge.tokens;
    for (int i = 0; i < others.count && batch.count < MERGED_JOBS; i++) {
        struct run *run = others.runs[i];
        if (run->next_part == leader->next_part && can_share(job, run_job(run)) &&
            tokens + run_job(run)->merge.tokens <= GEMM_FEW_TOKENS) {
            tokens += run_job(run)->merge.tokens;
            insert(&batch, run);
        }
    }
    return batch;
}

bool merge_holds_at(const struct merged_batch *batch, int ahead) {
    int32_t tokens = 0;
    for (int i = 0; i < batch->count; i++) {
        const struct run *run = batch->runs[i];
        if (run->next_job + (size_t)ahead >= run->count ||
            (i > 0 && !can_share(run_job(batch->runs[0]) + ahead, run_job(run) + ahead)))
            return false;
        tokens += run_job(run)[ahead].merge.tokens;
    }
    return tokens <= GEMM_FEW_TOKENS;
}

/* The time of a run's jobs before one that can merge with `goal`. NEVER if none comes soon. */
static int64_t ns_until(const struct run *run, const struct job *goal, const struct speed *speed) {
    const struct job *end =
        run->jobs + min64((int64_t)run->count, (int64_t)run->next_job + 1 + MOST_JOBS_BEHIND);
    double ns = 0;
    for (const struct job *job = run_job(run); job < end && !job->is_awaited; job++) {
        if (can_share(goal, job))
            return goal->merge.tokens + job->merge.tokens <= GEMM_FEW_TOKENS ? (int64_t)ns : NEVER;
        ns += slice_least_ns(job->cost, job->on_host, speed);
    }
    return NEVER;
}

bool merge_can_meet(const struct candidates *others, const struct job *goal,
                    const struct speed *speed, int64_t within_ns) {
    for (int i = 0; goal->merge.weight && i < others->count; i++)
        if (ns_until(others->runs[i], goal, speed) <= within_ns)
            return true;
    return false;
}

struct run *merge_give_way(const struct scheduler *scheduler, struct run *chosen,
                           const struct speed *speed, int64_t patience_ns) {
    const struct job *job = run_job(chosen);
    struct candidates others;
    if (!job->merge.weight || chosen->next_part)
        return chosen;
    merge_list_others(scheduler, &(struct merged_batch){{chosen}, 1}, &others);
    for (int i = 0; i < others.count; i++) {
        int64_t ns = ns_until(others.runs[i], job, speed);
        if (ns > 0 && ns <= patience_ns - chosen->yielded_ns) {
            chosen->yielded_ns += ns;
            return others.runs[i];
        }
    }
    return chosen;
}
