#include "daemon/scheduler/queue.h"

#include "base/clock.h"
#include "kernels/ops/op_table.h"

enum {
    LONE_SLICES = 16, /* slices are this many times as long while no other client is expected */
    LEAD_SHARE = 6,   /* the next slice is launched when one part in this many of a slice is left */
};

void queue_add(struct queue *queue, struct run *run, int64_t now) {
    run->error.code = BSK_OK;
    run->next_job = 0;
    run->next_part = 0;
    run->part_ns = 0;
    run->yielded_ns = 0;
    run->arrived_at = now;
    run->started = false;
    run->client->open_runs++;
    if (queue->last_client && queue->last_client != run->client->id)
        queue->shared_until = now + SECOND;
    queue->last_client = run->client->id;
    cohorts_admit(&queue->cohorts, run, now);
}

static void schedule(struct queue *queue, struct run *run) {
    scheduler_add(&queue->scheduler, &run->client->tenant, &run->task.link);
}

static void set_aside(struct queue *queue, struct run *run) {
    scheduler_remove(&queue->scheduler, &run->client->tenant, &run->task.link);
}

static void advance(struct run *run, int64_t next_part) {
    run->next_part = next_part;
    if (next_part < run_job(run)->parts)
        return;
    run->next_job++;
    run->next_part = 0;
    run->part_ns = 0;
    run->yielded_ns = 0;
}

static void fail_job(struct queue *queue, struct run *run, const struct job *job,
                     const struct error *error) {
    if (error->code == BSK_DEVICE_LOST)
        queue->lost = *error;
    if (!run->error.code) {
        run->error = *error;
        error_prefix(&run->error, "job %zu", job->number);
    }
    run->next_job = run->count;
    set_aside(queue, run);
}

static void finish_if_done(struct queue *queue, struct run *run, int64_t now) {
    if (run->next_job < run->count || run->launches)
        return;
    run->client->open_runs--;
    if (!run->is_packing) {
        histogram_add(&run->client->latencies, now - run->arrived_at);
        histogram_add(&queue->stats.latencies, now - run->arrived_at);
    }
    queue->finished(queue, run);
}

static int64_t slice_limit(const struct queue *queue, const struct run *run, int64_t now) {
    bool shared = now < queue->shared_until;
    for (unsigned above = run->client->tenant.priority + 1; above <= BSK_PRIORITY_HIGH; above++)
        shared |= queue->connected[above] > 0;
    return queue->slice_ns * (shared ? 1 : LONE_SLICES);
}

/* A launch starts on the device once it has been made and the one before it has ended. */
static int64_t start_of_oldest(const struct queue *queue) {
    return max64(queue->inflight[queue->oldest].launched_at, queue->last_completion);
}

/* How long the device will be busy with the launches in flight. */
static int64_t backlog_ns(const struct queue *queue, int64_t now) {
    int64_t ns = 0;
    for (int i = 0; i < queue->inflight_count; i++) {
        int64_t estimate = queue->inflight[(queue->oldest + i) % BACKEND_SLOTS].estimate_ns;
        ns += i ? estimate : max64(start_of_oldest(queue) + estimate - now, 0);
    }
    return ns;
}

static void note_launch(struct queue *queue, struct run *run, int64_t share_ns, int64_t now) {
    if (!run->started && !run->is_packing)
        histogram_add(&queue->stats.handoffs, now - run->arrived_at);
    run->started = true;
    run->launches++;
    queue->stats.launched_jobs += !run->is_packing;
    scheduler_charge(&queue->scheduler, &run->client->tenant, share_ns);
}

/* The runs of a merged batch share the launch's cost equally. */
static void launch_slice(struct queue *queue, struct run *leader, int64_t limit_ns, int64_t now) {
    const struct job *job = run_job(leader);
    const struct speed *speed = &queue->device->speed;
    double part_ns = leader->part_ns > 0 ? leader->part_ns : slice_guess_part_ns(job, speed);
    struct slice slice = slice_cut(job, speed, leader->next_part, part_ns, limit_ns);
    struct merged_batch batch = merge_batch(&queue->scheduler, leader);
    int slot = (queue->oldest + queue->inflight_count++) % BACKEND_SLOTS;
    struct inflight_launch *inflight = &queue->inflight[slot];
    *inflight =
        (struct inflight_launch){{{.count = batch.count, slice.parts}, slot}, batch, now, slice.ns};
    for (int i = 0; i < batch.count; i++) {
        inflight->queued.launch.jobs[i] = run_job(batch.runs[i]);
        inflight->queued.timed |= batch.runs[i]->job_ns != NULL;
        note_launch(queue, batch.runs[i], slice.ns / batch.count, now);
    }
    queue->stats.launches += !leader->is_packing;

    struct error error;
    bool launched = queue->device->backend->launch(queue->device, &inflight->queued, &error);
    for (int i = 0; i < batch.count; i++) {
        struct run *run = batch.runs[i];
        if (!launched)
            fail_job(queue, run, run_job(run), &error);
        else if (!job->may_fault)
            advance(run, slice.parts.end);
        if (job->may_fault || run->next_job == run->count) /* the rest must wait for its outcome */
            set_aside(queue, run);
    }
}

bool queue_launch(struct queue *queue, int64_t now) {
    static const struct error gone = {BSK_UNAVAILABLE, "the client has gone"};
    for (struct run *run; (run = cohorts_release(&queue->cohorts, now));)
        schedule(queue, run);
    struct list *next =
        queue->inflight_count < BACKEND_SLOTS ? scheduler_next(&queue->scheduler) : NULL;
    if (!next)
        return false;
    struct run *run = CONTAINER_OF(next, struct run, task.link);
    if (queue->lost.code || run->client->gone) {
        struct error cause = queue->lost.code ? queue->lost : gone;
        fail_job(queue, run, run_job(run), &cause);
        finish_if_done(queue, run, now);
        return true;
    }
    int64_t limit_ns = slice_limit(queue, run, now);
    if (backlog_ns(queue, now) > limit_ns / LEAD_SHARE)
        return false;
    launch_slice(queue,
                 merge_give_way(&queue->scheduler, run, &queue->device->speed, queue->slice_ns),
                 limit_ns, now);
    return true;
}

static void account_for(struct queue *queue, const struct inflight_launch *inflight, int index,
                        int64_t held_ns, int64_t timed_ns) {
    struct run *run = inflight->batch.runs[index];
    const struct job *job = inflight->queued.launch.jobs[index];
    struct range parts = inflight->queued.launch.parts;
    scheduler_charge(&queue->scheduler, &run->client->tenant,
                     (held_ns - inflight->estimate_ns) / inflight->batch.count);
    run->client->device_ns += (uint64_t)(held_ns / inflight->batch.count);
    if (run->job_ns)
        run->job_ns[job->number] += (uint64_t)timed_ns;
    if (job == run_job(run) && parts.end < job->parts)
        run->part_ns = (double)held_ns / (double)(parts.end - parts.begin);
}

static void note_success(struct queue *queue, struct run *run, const struct job *job,
                         int64_t reached) {
    bool counts = reached == job->parts && !run->is_packing;
    run->client->jobs += counts;
    queue->stats.jobs += counts;
    if (!job->may_fault)
        return;
    advance(run, reached);
    if (run->next_job < run->count)
        schedule(queue, run);
}

bool queue_poll(struct queue *queue, int64_t now) {
    if (!queue->inflight_count)
        return false;
    const struct inflight_launch *inflight = &queue->inflight[queue->oldest];
    struct launch_result result = {0};
    enum launch_state state =
        queue->device->backend->poll(queue->device, &inflight->queued, &result);
    if (state == LAUNCH_RUNNING)
        return false;
    int64_t held_ns = now - start_of_oldest(queue);
    queue->stats.busy_ns += (uint64_t)held_ns;
    queue->last_completion = now;
    queue->oldest = (queue->oldest + 1) % BACKEND_SLOTS;
    queue->inflight_count--;
    for (int i = 0; i < inflight->batch.count; i++) {
        struct run *run = inflight->batch.runs[i];
        const struct launch *launch = &inflight->queued.launch;
        const struct job *job = launch->jobs[i];
        account_for(queue, inflight, i, held_ns, result.ns);
        if (state == LAUNCH_FAILED || !launch_outcome(launch, i, result.statuses, &result.error))
            fail_job(queue, run, job, &result.error);
        else if (!run->error.code)
            note_success(queue, run, job, launch->parts.end - result.statuses[i].parts_left);
        run->launches--;
        finish_if_done(queue, run, now);
    }
    return true;
}
