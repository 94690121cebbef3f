#include "daemon/scheduler/segment.h"

#include <math.h>

static double slowness_of(const struct merged_batch *batch) {
    return batch->runs[0]->slowness > 0 ? batch->runs[0]->slowness : 1;
}

/* Of the batch's jobs that lie `ahead` of their runs' next ones. */
static double least_ns_of(const struct merged_batch *batch, int ahead, const struct speed *speed) {
    const struct job *first = run_job(batch->runs[0]) + ahead;
    struct cost cost = first->cost;
    for (int i = 1; i < batch->count; i++) {
        cost.flops += run_job(batch->runs[i])[ahead].cost.flops;
        cost.bytes += run_job(batch->runs[i])[ahead].cost.bytes;
    }
    if (cost.shared_bytes > 0)
        cost.bytes = fmax(fmin(cost.bytes, cost.shared_bytes), first->cost.bytes);
    return slice_least_ns(cost, first->on_host, speed);
}

/* It stops before a job that a run outside it could share, or that its own runs could not. */
static void extend(struct segment *segment, const struct scheduler *scheduler,
                   const struct speed *speed, struct segment_limits limits) {
    const struct merged_batch *batch = &segment->batch;
    const struct run *leader = batch->runs[0];
    struct candidates others;
    merge_list_others(scheduler, batch, &others);
    while (segment->length < SEGMENT_MOST_JOBS && merge_holds_at(batch, segment->length)) {
        const struct job *job = run_job(leader) + segment->length;
        double least_ns = least_ns_of(batch, segment->length, speed);
        int64_t ns = (int64_t)(least_ns * slowness_of(batch));
        if (job->is_awaited || segment->ns + ns > limits.ns ||
            merge_can_meet(&others, job, speed, limits.patience_ns))
            return;
        segment->length++;
        segment->ns += ns;
        segment->least_ns += least_ns;
    }
}

static bool may_extend(const struct segment *segment) {
    const struct run *leader = segment->batch.runs[0];
    const struct job *job = run_job(leader);
    bool is_timed = false;
    for (int i = 0; i < segment->batch.count; i++)
        is_timed |= segment->batch.runs[i]->job_ns != NULL;
    return leader->next_job + 1 < leader->count && segment->parts.end == job->parts &&
           !job->is_awaited && !is_timed;
}

struct segment segment_form(const struct scheduler *scheduler, struct run *leader,
                            const struct speed *speed, struct segment_limits limits) {
    const struct job *job = run_job(leader);
    struct merged_batch batch = merge_batch(scheduler, leader);
    double least_ns = least_ns_of(&batch, 0, speed) / (double)max64(job->parts, 1); /* of a part */
    double part_ns = leader->part_ns > 0 ? leader->part_ns : least_ns * slowness_of(&batch);
    struct slice slice = slice_cut(job, speed, leader->next_part, part_ns, limits.ns);
    struct segment segment = {batch, slice.parts, 1, slice.ns,
                              least_ns * (double)(slice.parts.end - slice.parts.begin)};
    if (may_extend(&segment))
        extend(&segment, scheduler, speed, limits);
    return segment;
}

/* It changes only when it is well out, so that a plan's segments stay the same from run to run. */
static void learn_slowness(struct run *run, double least_ns, double ns) {
    const double kept = 0.95; /* of the earlier segments */
    const double tolerance = 1.2;
    run->recent_ns = kept * run->recent_ns + ns;
    run->recent_least_ns = kept * run->recent_least_ns + least_ns;
    double slowness = run->recent_ns / run->recent_least_ns;
    if (slowness > tolerance * run->slowness || tolerance * slowness < run->slowness)
        run->slowness = slowness;
}

void segment_learn(const struct segment *segment, struct run *run, const struct job *job,
                   int64_t held_ns) {
    enum { MOST_OVERRUN = 3 }; /* any more is likelier to be a stall than the jobs' own time */
    if (job == run_job(run) && segment->parts.end < job->parts)
        run->part_ns = (double)held_ns / (double)(segment->parts.end - segment->parts.begin);
    if (run->count > 1 && !job->stops_early && segment->least_ns > 0)
        learn_slowness(run, segment->least_ns, (double)min64(held_ns, MOST_OVERRUN * segment->ns));
}
