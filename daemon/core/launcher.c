#include "daemon/core/launcher.h"

#include "base/clock.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

/* A launch that the device has not finished. */
struct flight {
    struct launch launch;
    struct run *run;
    int64_t launched_at;
};

struct launcher {
    struct backend_device *device;
    struct launcher_options options;
    pthread_t thread;
    _Atomic uint64_t jobs;

    pthread_mutex_t lock; /* guards this group */
    pthread_cond_t posted;
    struct list inbox, outbox;
    bool stopping;
    struct error lost;    /* only the thread writes it, so it reads it without the lock */
    atomic_bool has_mail; /* a hint that spares the polling thread the lock */

    /* The thread's own. */
    struct scheduler scheduler;
    struct list releases;
    int64_t next_release_at; /* before then, a release does not hold up launches */
    struct flight flights[BACKEND_SLOTS];
    int oldest, flying;
    int64_t last_landing;
};

static void hand_back(struct launcher *launcher, struct task *task) {
    pthread_mutex_lock(&launcher->lock);
    list_append(&launcher->outbox, &task->link);
    pthread_mutex_unlock(&launcher->lock);
    launcher->options.notify(launcher->options.context);
}

/* Launches no more of a run. */
static void withdraw(struct run *run) {
    if (run->next_job < run->count)
        scheduler_remove(&run->customer->tenant, &run->task.link);
    run->next_job = run->count;
}

static void fail_job(struct launcher *launcher, struct run *run, const struct job *job,
                     const struct error *error) {
    if (error->code == BSK_DEVICE_LOST) {
        pthread_mutex_lock(&launcher->lock);
        launcher->lost = *error;
        pthread_mutex_unlock(&launcher->lock);
    }
    if (!run->error.code) {
        run->error = *error;
        error_prefix(&run->error, "job %zu", job->number);
    }
    withdraw(run);
}

static void finish_if_done(struct launcher *launcher, struct run *run) {
    if (run->next_job == run->count && !run->launches)
        hand_back(launcher, &run->task);
}

static void launch_job(struct launcher *launcher, struct run *run) {
    const struct job *job = &run->jobs[run->next_job];
    int slot = (launcher->oldest + launcher->flying++) % BACKEND_SLOTS;
    struct flight *flight = &launcher->flights[slot];
    *flight = (struct flight){{slot, job, {0, job->parts}, run->job_ns != NULL}, run, clock_now()};
    run->launches++;
    struct error error;
    if (!launcher->device->backend->launch(launcher->device, &flight->launch, &error))
        fail_job(launcher, run, job, &error);
    else if (run->next_job + 1 == run->count)
        withdraw(run);
    else
        run->next_job++;
    if (job->may_fault && run->next_job < run->count) /* the rest must wait for its outcome */
        scheduler_remove(&run->customer->tenant, &run->task.link);
}

static bool launch_next(struct launcher *launcher) {
    static const struct error gone = {BSK_UNAVAILABLE, "the client has gone"};
    struct list *next =
        launcher->flying < BACKEND_SLOTS ? scheduler_next(&launcher->scheduler) : NULL;
    if (!next)
        return false;
    struct run *run = CONTAINER_OF(next, struct run, task.link);
    if (launcher->lost.code || run->customer->gone) {
        struct error cause = launcher->lost.code ? launcher->lost : gone;
        fail_job(launcher, run, &run->jobs[run->next_job], &cause);
        finish_if_done(launcher, run);
    } else {
        launch_job(launcher, run);
    }
    return true;
}

static bool land_oldest(struct launcher *launcher) {
    if (!launcher->flying)
        return false;
    const struct flight *flight = &launcher->flights[launcher->oldest];
    struct run *run = flight->run;
    struct error error;
    int64_t timed_ns = 0;
    enum launch_state state =
        launcher->device->backend->poll(launcher->device, &flight->launch, &timed_ns, &error);
    if (state == LAUNCH_RUNNING)
        return false;

    /* The device was this launch's from when it was both launched and first in line. */
    int64_t now = clock_now();
    int64_t held_ns = now - max64(flight->launched_at, launcher->last_landing);
    launcher->last_landing = now;
    scheduler_charge(&run->customer->tenant, held_ns);
    run->customer->device_ns += (uint64_t)held_ns;
    if (run->job_ns)
        run->job_ns[flight->launch.job->number] += (uint64_t)timed_ns;
    if (state == LAUNCH_FAILED) {
        fail_job(launcher, run, flight->launch.job, &error);
    } else if (!run->error.code) {
        run->customer->jobs++;
        launcher->jobs++;
    }
    if (flight->launch.job->may_fault && run->next_job < run->count)
        scheduler_add(&launcher->scheduler, &run->customer->tenant, &run->task.link);
    launcher->oldest = (launcher->oldest + 1) % BACKEND_SLOTS;
    launcher->flying--;
    run->launches--;
    finish_if_done(launcher, run);
    return true;
}

/* A release needs an idle device, and is allowed about a tenth of a busy one's time. */
static bool release_is_due(struct launcher *launcher) {
    return !list_empty(&launcher->releases) &&
           ((!launcher->flying && list_empty(&launcher->scheduler.tenants)) ||
            clock_now() >= launcher->next_release_at);
}

static bool release_oldest(struct launcher *launcher) {
    if (launcher->flying)
        return false;
    struct release *release =
        CONTAINER_OF(list_pop(&launcher->releases), struct release, task.link);
    int64_t start = clock_now();
    if (release->memory.kind != MEMORY_NONE)
        launcher->device->backend->release(launcher->device, &release->memory);
    int64_t end = clock_now();
    launcher->next_release_at = end + 9 * (end - start);
    hand_back(launcher, &release->task);
    return true;
}

/* False once the launcher is stopping. */
static bool read_mail(struct launcher *launcher, bool wait) {
    struct list mail;
    list_init(&mail);
    pthread_mutex_lock(&launcher->lock);
    while (wait && list_empty(&launcher->inbox) && !launcher->stopping)
        pthread_cond_wait(&launcher->posted, &launcher->lock);
    list_move_all(&mail, &launcher->inbox);
    launcher->has_mail = false;
    bool stopping = launcher->stopping;
    pthread_mutex_unlock(&launcher->lock);

    for (struct list *link; (link = list_pop(&mail));) {
        struct task *task = CONTAINER_OF(link, struct task, link);
        if (task->kind == TASK_RELEASE)
            list_append(&launcher->releases, link);
        else
            scheduler_add(&launcher->scheduler,
                          &CONTAINER_OF(task, struct run, task)->customer->tenant, link);
    }
    return !stopping;
}

static void *serve(void *argument) {
    struct launcher *launcher = argument;
    int64_t sleep_at = 0;
    for (;;) {
        bool progressed = land_oldest(launcher);
        progressed |= release_is_due(launcher) ? release_oldest(launcher) : launch_next(launcher);
        if (progressed || launcher->flying)
            sleep_at = clock_now() + launcher->options.spin_ns;
        bool idle = !progressed && !launcher->flying && clock_now() >= sleep_at;
        if ((idle || launcher->has_mail) && !read_mail(launcher, idle))
            return NULL;
        if (!progressed && !launcher->flying)
            sched_yield();
    }
}

bool launcher_start(struct backend_device *device, struct launcher_options options,
                    struct launcher **launcher, struct error *error) {
    struct launcher *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct launcher){.device = device,
                              .options = options,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .posted = PTHREAD_COND_INITIALIZER};
    list_init(&made->inbox);
    list_init(&made->outbox);
    list_init(&made->releases);
    scheduler_init(&made->scheduler);
    if (pthread_create(&made->thread, NULL, serve, made)) {
        free(made);
        return fail(error, BSK_SYSTEM, "cannot start a launch thread");
    }
    pthread_setname_np(made->thread, "bskd-launch");
    *launcher = made;
    return true;
}

/* Call with the lock held; this drops it. */
static void unlock_and_wake(struct launcher *launcher) {
    pthread_mutex_unlock(&launcher->lock);
    launcher->has_mail = true;
    pthread_cond_signal(&launcher->posted);
}

void launcher_stop(struct launcher *launcher) {
    pthread_mutex_lock(&launcher->lock);
    launcher->stopping = true;
    unlock_and_wake(launcher);
    pthread_join(launcher->thread, NULL);
    free(launcher);
}

void launcher_post(struct launcher *launcher, struct task *task) {
    pthread_mutex_lock(&launcher->lock);
    list_append(&launcher->inbox, &task->link);
    unlock_and_wake(launcher);
}

bool launcher_collect(struct launcher *launcher, struct error *error) {
    struct list finished;
    list_init(&finished);
    pthread_mutex_lock(&launcher->lock);
    list_move_all(&finished, &launcher->outbox);
    bool lost = launcher->lost.code;
    if (lost)
        *error = launcher->lost;
    pthread_mutex_unlock(&launcher->lock);

    for (struct list *link; (link = list_pop(&finished));) {
        struct task *task = CONTAINER_OF(link, struct task, link);
        task->done(task);
    }
    return !lost;
}

uint64_t launcher_jobs(const struct launcher *launcher) {
    return launcher->jobs;
}
