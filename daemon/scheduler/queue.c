#include "daemon/scheduler/queue.h"

#include "base/clock.h"

enum {
    LONE_SLICES = 16, /* slices are this many times as long while no other client is expected */
    LEAD_SHARE = 6,   /* the next slice is launched when one part in this many of a slice is left */
};

/* A cohort that runs whole steps counts as one client, since those run as one. */
static void note_sharing(struct queue *queue, const struct run *run, int64_t now) {
    uint64_t cohort = run->jobs[run->count - 1].ends_step ? cohort_of(run) : 0;
    if (queue->last_client && queue->last_client != run->client->id &&
        (!cohort || cohort != queue->last_cohort))
        queue->shared_until =
            (cohort && queue_is_empty(queue) ? queue->last_completion : now) + SECOND;
    queue->last_client = run->client->id;
    queue->last_cohort = cohort;
}

void queue_add(struct queue *queue, struct run *run, int64_t now) {
    run->error.code = BSK_OK;
    run->next_job = 0;
    run->next_part = 0;
    run->part_ns = 0;
    run->yielded_ns = 0;
    run->arrived_at = now;
    run->started = false;
    run->client->open_runs++;
    run->recurs = run->id != 0;
    if (!run->id) {
        run->id = ++queue->last_id;
        run->flag = (int)(run->id % BACKEND_FLAGS);
    }
    note_sharing(queue, run, now);
    cohorts_admit(&queue->cohorts, run, now);
}

static void schedule(struct queue *queue, struct run *run) {
    scheduler_add(&queue->scheduler, &run->client->tenant, &run->task.link);
}

static void set_aside(struct queue *queue, struct run *run) {
    scheduler_remove(&queue->scheduler, &run->client->tenant, &run->task.link);
}

/* If that ends its next job, it moves on by this many jobs. */
static void advance(struct run *run, int64_t next_part, int jobs) {
    run->next_part = next_part;
    if (next_part < run_job(run)->parts)
        return;
    run->next_job += (size_t)jobs;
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
    cohorts_note_end(&queue->cohorts, run, now);
    if (!run->is_packing) {
        histogram_add(&run->client->latencies, now - run->arrived_at);
        histogram_add(&queue->stats.latencies, now - run->arrived_at);
    }
    queue->finished(queue, run);
}

/* Whether a client of a higher class is connected. */
static bool is_outranked(const struct queue *queue, const struct run *run) {
    for (unsigned above = run->client->tenant.priority + 1; above <= BSK_PRIORITY_HIGH; above++)
        if (queue->connected[above] > 0)
            return true;
    return false;
}

static int64_t slice_limit(const struct queue *queue, const struct run *run, int64_t now) {
    bool shared = now < queue->shared_until || is_outranked(queue, run);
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
        int64_t estimate = queue->inflight[(queue->oldest + i) % BACKEND_SLOTS].segment.ns;
        ns += i ? estimate : max64(start_of_oldest(queue) + estimate - now, 0);
    }
    return ns;
}

_Static_assert(BACKEND_FLAGS == 64, "a mask has a bit for each");

static void note_launch(struct queue *queue, struct run *run, const struct segment *segment,
                        int64_t now) {
    if (!run->started && !run->is_packing)
        histogram_add(&queue->stats.handoffs, now - run->arrived_at);
    run->started = true;
    if (!run->launches++ && queue->flags_in_use >> run->flag & 1)
        run->flag = __builtin_ctzll(~queue->flags_in_use);
    queue->flags_in_use |= UINT64_C(1) << run->flag;
    queue->stats.launched_jobs += run->is_packing ? 0 : (uint64_t)segment->length;
    scheduler_charge(&queue->scheduler, &run->client->tenant, segment->ns / segment->batch.count);
}

static void note_completion(struct queue *queue, struct run *run) {
    if (--run->launches)
        return;
    queue->flags_in_use &= ~(UINT64_C(1) << run->flag);
    if (run->error.code)
        queue->flags_to_clear |= UINT64_C(1) << run->flag;
}

/* The runs of a merged batch share the launch's cost equally. */
static void launch_segment(struct queue *queue, struct run *leader, int64_t limit_ns, int64_t now) {
    bool is_awaited = run_job(leader)->is_awaited;
    struct segment segment = segment_form(&queue->scheduler, leader, &queue->device->speed,
                                          (struct segment_limits){limit_ns, queue->slice_ns});
    const struct merged_batch *batch = &segment.batch;
    int slot = (queue->oldest + queue->inflight_count++) % BACKEND_SLOTS;
    struct device_launch *queued = &queue->inflight[slot].queued;
    queue->inflight[slot] = (struct inflight_launch){{{.count = batch->count, segment.parts},
                                                      segment.length,
                                                      slot,
                                                      .flags_to_clear = queue->flags_to_clear,
                                                      .recurs = true,
                                                      .may_stall = !is_outranked(queue, leader)},
                                                     segment,
                                                     now};
    queue->flags_to_clear = 0;
    for (int i = 0; i < batch->count; i++) {
        note_launch(queue, batch->runs[i], &segment, now);
        queued->launch.jobs[i] = run_job(batch->runs[i]);
        queued->flags[i] = batch->runs[i]->flag;
        queued->runs[i] = batch->runs[i]->id;
        queued->recurs &= batch->runs[i]->recurs;
        queued->timed |= batch->runs[i]->job_ns != NULL;
    }
    queue->stats.launches += leader->is_packing ? 0 : (uint64_t)segment.length;

    struct error error;
    int launched = queue->device->backend->launch(queue->device, queued, &error);
    for (int i = 0; i < batch->count; i++) {
        struct run *run = batch->runs[i];
        if (launched < segment.length)
            fail_job(queue, run, run_job(run) + launched, &error);
        else if (!is_awaited)
            advance(run, segment.parts.end, segment.length);
        if (is_awaited || run->next_job == run->count)
            set_aside(queue, run);
    }
}

/* Launching many jobs takes the thread long, and the end of an urgent launch must not go unseen. */
static bool would_delay_higher_class(const struct queue *queue, const struct run *run) {
    for (int i = 0; i < queue->inflight_count && run->next_job + 1 < run->count; i++) {
        const struct segment *segment =
            &queue->inflight[(queue->oldest + i) % BACKEND_SLOTS].segment;
        if (segment->batch.runs[0]->client->tenant.priority > run->client->tenant.priority)
            return true;
    }
    return false;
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
    if (backlog_ns(queue, now) > limit_ns / LEAD_SHARE || would_delay_higher_class(queue, run))
        return false;
    launch_segment(queue,
                   merge_give_way(&queue->scheduler, run, &queue->device->speed, queue->slice_ns),
                   limit_ns, now);
    return true;
}

static void account_for(struct queue *queue, const struct inflight_launch *inflight, int index,
                        int64_t held_ns, int64_t timed_ns) {
    const struct segment *segment = &inflight->segment;
    struct run *run = segment->batch.runs[index];
    const struct job *job = inflight->queued.launch.jobs[index];
    scheduler_charge(&queue->scheduler, &run->client->tenant,
                     (held_ns - segment->ns) / segment->batch.count);
    run->client->device_ns += (uint64_t)(held_ns / segment->batch.count);
    if (run->job_ns)
        run->job_ns[job->number] += (uint64_t)timed_ns;
    segment_learn(segment, run, job, held_ns);
}

/* For one run of a launch that has ended. */
static void note_outcomes(struct queue *queue, const struct inflight_launch *inflight, int index,
                          const struct kernel_status *statuses) {
    struct run *run = inflight->segment.batch.runs[index];
    const struct launch *launch = &inflight->queued.launch;
    const struct job *first = launch->jobs[index];
    int64_t reached = launch->parts.end - statuses[index].parts_left;
    int done = 0;
    struct error error;
    while (done < inflight->queued.length &&
           fault_check(&statuses[done * launch->count + index].fault, &error))
        done++;
    uint64_t counted = reached == first->parts && !run->is_packing ? (uint64_t)done : 0;
    run->client->jobs += counted;
    queue->stats.jobs += counted;
    if (done < inflight->queued.length) {
        fail_job(queue, run, &first[done], &error);
    } else if (first->is_awaited) {
        advance(run, reached, 1);
        if (run->next_job < run->count)
            schedule(queue, run);
    }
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
    if (!--queue->inflight_count) /* so that a plan has the same slots in each run */
        queue->oldest = 0;
    for (int i = 0; i < inflight->segment.batch.count; i++) {
        struct run *run = inflight->segment.batch.runs[i];
        account_for(queue, inflight, i, held_ns, result.ns);
        if (state == LAUNCH_FAILED)
            fail_job(queue, run, inflight->queued.launch.jobs[i], &result.error);
        else if (!run->error.code)
            note_outcomes(queue, inflight, i, result.statuses);
        note_completion(queue, run);
        finish_if_done(queue, run, now);
    }
    return true;
}
