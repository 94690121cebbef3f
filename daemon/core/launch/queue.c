#include "daemon/core/launch/queue.h"

#include "base/clock.h"

enum {
    LONE_SLICES = 16, /* slices are this much longer while nobody else is likely to come */
    LEAD_SHARE = 6,   /* the next slice is launched when one part in this many of a slice is left */
};

void queue_add(struct queue *queue, struct run *run, int64_t now) {
    run->error.code = BSK_OK;
    run->next_job = 0;
    run->next_part = 0;
    run->part_ns = 0;
    if (queue->last_customer && queue->last_customer != (uintptr_t)run->customer)
        queue->shared_until = now + SECOND;
    queue->last_customer = (uintptr_t)run->customer;
    scheduler_add(&queue->scheduler, &run->customer->tenant, &run->task.link);
}

static void set_aside(struct queue *queue, struct run *run) {
    scheduler_remove(&queue->scheduler, &run->customer->tenant, &run->task.link);
}

static void advance(struct run *run, int64_t next_part) {
    run->next_part = next_part;
    if (next_part < run->jobs[run->next_job].parts)
        return;
    run->next_job++;
    run->next_part = 0;
    run->part_ns = 0;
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

static void finish_if_done(struct queue *queue, struct run *run) {
    if (run->next_job == run->count && !run->launches)
        queue->finished(queue, run);
}

static int64_t slice_limit(const struct queue *queue, const struct run *run, int64_t now) {
    bool shared = now < queue->shared_until;
    for (unsigned above = run->customer->tenant.priority + 1; above <= BSK_PRIORITY_HIGH; above++)
        shared |= queue->connected[above] > 0;
    return queue->slice_ns * (shared ? 1 : LONE_SLICES);
}

/* The device is a launch's from when it is both launched and first in line. */
static int64_t start_of_oldest(const struct queue *queue) {
    return max64(queue->flights[queue->oldest].launched_at, queue->last_landing);
}

/* How long the device will be busy with what it has. */
static int64_t backlog_ns(const struct queue *queue, int64_t now) {
    int64_t ns = 0;
    for (int i = 0; i < queue->flying; i++) {
        int64_t estimate = queue->flights[(queue->oldest + i) % BACKEND_SLOTS].estimate_ns;
        ns += i ? estimate : max64(start_of_oldest(queue) + estimate - now, 0);
    }
    return ns;
}

static void launch_slice(struct queue *queue, struct run *run, int64_t limit_ns, int64_t now) {
    const struct job *job = &run->jobs[run->next_job];
    const struct speed *speed = &queue->device->speed;
    double part_ns = run->part_ns > 0 ? run->part_ns : slice_guess_part_ns(job, speed);
    struct slice slice = slice_cut(job, speed, run->next_part, part_ns, limit_ns);
    int slot = (queue->oldest + queue->flying++) % BACKEND_SLOTS;
    struct flight *flight = &queue->flights[slot];
    *flight = (struct flight){{slot, job, slice.parts, run->job_ns != NULL}, run, now, slice.ns};
    run->launches++;
    scheduler_charge(&queue->scheduler, &run->customer->tenant, slice.ns);

    struct error error;
    if (!queue->device->backend->launch(queue->device, &flight->launch, &error))
        fail_job(queue, run, job, &error);
    else if (!job->may_fault)
        advance(run, slice.parts.end);
    if (job->may_fault || run->next_job == run->count) /* the rest must wait for its outcome */
        set_aside(queue, run);
}

bool queue_launch(struct queue *queue, int64_t now) {
    static const struct error gone = {BSK_UNAVAILABLE, "the client has gone"};
    struct list *next = queue->flying < BACKEND_SLOTS ? scheduler_next(&queue->scheduler) : NULL;
    if (!next)
        return false;
    struct run *run = CONTAINER_OF(next, struct run, task.link);
    if (queue->lost.code || run->customer->gone) {
        struct error cause = queue->lost.code ? queue->lost : gone;
        fail_job(queue, run, &run->jobs[run->next_job], &cause);
        finish_if_done(queue, run);
        return true;
    }
    int64_t limit_ns = slice_limit(queue, run, now);
    if (backlog_ns(queue, now) > limit_ns / LEAD_SHARE)
        return false;
    launch_slice(queue, run, limit_ns, now);
    return true;
}

static void account_for(struct queue *queue, const struct flight *flight, int64_t timed_ns,
                        int64_t now) {
    struct run *run = flight->run;
    const struct launch *launch = &flight->launch;
    int64_t held_ns = now - start_of_oldest(queue);
    queue->last_landing = now;
    scheduler_charge(&queue->scheduler, &run->customer->tenant, held_ns - flight->estimate_ns);
    run->customer->device_ns += (uint64_t)held_ns;
    if (run->job_ns)
        run->job_ns[launch->job->number] += (uint64_t)timed_ns;
    if (launch->job == &run->jobs[run->next_job] && launch->parts.end < launch->job->parts)
        run->part_ns = (double)held_ns / (double)(launch->parts.end - launch->parts.begin);
}

static void note_success(struct queue *queue, const struct flight *flight, int64_t parts_left) {
    struct run *run = flight->run;
    const struct job *job = flight->launch.job;
    int64_t reached = flight->launch.parts.end - parts_left;
    run->customer->jobs += reached == job->parts;
    queue->jobs += reached == job->parts;
    if (!job->may_fault)
        return;
    advance(run, reached);
    if (run->next_job < run->count)
        scheduler_add(&queue->scheduler, &run->customer->tenant, &run->task.link);
}

bool queue_land(struct queue *queue, int64_t now) {
    if (!queue->flying)
        return false;
    const struct flight *flight = &queue->flights[queue->oldest];
    struct run *run = flight->run;
    struct landing landing = {0};
    enum launch_state state =
        queue->device->backend->poll(queue->device, &flight->launch, &landing);
    if (state == LAUNCH_RUNNING)
        return false;
    account_for(queue, flight, landing.ns, now);
    if (state == LAUNCH_FAILED)
        fail_job(queue, run, flight->launch.job, &landing.error);
    else if (!run->error.code)
        note_success(queue, flight, landing.parts_left);
    queue->oldest = (queue->oldest + 1) % BACKEND_SLOTS;
    queue->flying--;
    run->launches--;
    finish_if_done(queue, run);
    return true;
}
