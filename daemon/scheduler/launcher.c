#include "daemon/scheduler/launcher.h"

#include "base/clock.h"
#include "daemon/log.h"
#include "daemon/scheduler/doorbell_set.h"
#include "daemon/scheduler/queue.h"

#include <sched.h>
#include <stdlib.h>

enum {
    /* A release stalls the device, so the next one waits this many times as long as it took. */
    RELEASE_PAUSE = 9,
    RELEASE_PAUSE_IF_URGENT = 299,
    POLLS_A_YIELD = 64,
};

#define URGENT_NS (100 * MILLISECOND) /* after a high-priority job, while another is expected */
#define LONGEST_NAP_NS (10 * MILLISECOND)

struct launcher {
    struct launcher_options options;
    pthread_t thread;

    pthread_mutex_t lock; /* guards this group */
    pthread_cond_t posted;
    struct list inbox, outbox;
    bool woken, stopping;
    struct error lost;
    atomic_bool has_mail;        /* a hint that spares the polling thread the lock */
    _Atomic int64_t progress_at; /* NEVER while it sleeps */

    /* The thread's own. */
    struct queue queue;
    struct list releases, doorbell_sets;
    int64_t released_at, release_ns; /* the last release's end and length */
    int64_t urgent_until;
    int64_t busy_at, rung_at;
    bool listening;
};

/* With no task, it only reports the device's loss. */
static void hand_back(struct launcher *launcher, struct task *task) {
    pthread_mutex_lock(&launcher->lock);
    if (task)
        list_append(&launcher->outbox, &task->link);
    if (launcher->queue.lost.code)
        launcher->lost = launcher->queue.lost;
    pthread_mutex_unlock(&launcher->lock);
    launcher->options.notify(launcher->options.context);
}

static void start_run(struct launcher *launcher, struct run *run, int64_t now) {
    if (run->client->tenant.priority == BSK_PRIORITY_HIGH && !run->is_packing)
        launcher->urgent_until = now + URGENT_NS;
    queue_add(&launcher->queue, run, now);
}

static void finish_run(struct queue *queue, struct run *run) {
    struct launcher *launcher = CONTAINER_OF(queue, struct launcher, queue);
    if (run->task.kind == TASK_RUN ||
        doorbell_set_finish(CONTAINER_OF(run, struct doorbell_binding, run)))
        hand_back(launcher, &run->task);
    else if (queue->lost.code)
        hand_back(launcher, NULL);
}

static bool poll_doorbells(struct launcher *launcher, int64_t now) {
    bool rung = false;
    list_for_each (link, &launcher->doorbell_sets) {
        struct doorbell_set *set = CONTAINER_OF(link, struct doorbell_set, task.link);
        bool closing = set->closing;
        struct run *run = closing ? NULL : doorbell_set_poll(set);
        if (run)
            start_run(launcher, run, now);
        if (set->running)
            launcher->rung_at = now;
        rung |= run != NULL;
        if (closing && !set->running) {
            list_remove(link);
            hand_back(launcher, &set->task);
        }
    }
    return rung;
}

static void set_listening(struct launcher *launcher, bool listening) {
    if (launcher->listening == listening)
        return;
    launcher->listening = listening;
    list_for_each (link, &launcher->doorbell_sets)
        CONTAINER_OF(link, struct doorbell_set, task.link)->page->listening = listening;
}

/* NEVER if no release is waiting. */
static int64_t next_release_at(const struct launcher *launcher, int64_t now) {
    if (list_empty(&launcher->releases))
        return NEVER;
    if (now < launcher->urgent_until)
        return min64(launcher->released_at + RELEASE_PAUSE_IF_URGENT * launcher->release_ns,
                     launcher->urgent_until);
    return queue_is_empty(&launcher->queue)
               ? now
               : launcher->released_at + RELEASE_PAUSE * launcher->release_ns;
}

static bool release_oldest(struct launcher *launcher) {
    struct backend_device *device = launcher->queue.device;
    if (launcher->queue.inflight_count)
        return false;
    struct release *release =
        CONTAINER_OF(list_pop(&launcher->releases), struct release, task.link);
    int64_t start = clock_now();
    struct error error;
    if (release->memory.kind != MEMORY_NONE &&
        !device->backend->release(device, &release->memory, &error))
        log_warning("%s: %s", device->uuid, error.text);
    launcher->released_at = clock_now();
    launcher->release_ns = launcher->released_at - start;
    hand_back(launcher, &release->task);
    return true;
}

static void accept_task(struct launcher *launcher, struct task *task, int64_t now) {
    if (task->kind == TASK_RUN) {
        start_run(launcher, CONTAINER_OF(task, struct run, task), now);
    } else if (task->kind == TASK_RELEASE) {
        list_append(&launcher->releases, &task->link);
    } else if (task->kind == TASK_DISCONNECT) {
        cohorts_remove(&launcher->queue.cohorts,
                       CONTAINER_OF(task, struct client_state, disconnect));
        hand_back(launcher, task);
    } else {
        CONTAINER_OF(task, struct doorbell_set, task)->page->listening = launcher->listening;
        list_append(&launcher->doorbell_sets, &task->link);
    }
}

/* Takes posted tasks, waiting for one until `deadline` unless that is 0. False once stopping. */
static bool read_mail(struct launcher *launcher, int64_t deadline) {
    struct timespec until = clock_timespec(deadline);
    struct list mail;
    list_init(&mail);
    pthread_mutex_lock(&launcher->lock);
    while (deadline && list_empty(&launcher->inbox) && !launcher->woken && !launcher->stopping)
        if (pthread_cond_clockwait(&launcher->posted, &launcher->lock, CLOCK_MONOTONIC, &until))
            break;
    list_move_all(&mail, &launcher->inbox);
    bool woken = launcher->woken;
    bool stopping = launcher->stopping;
    launcher->has_mail = launcher->woken = false;
    pthread_mutex_unlock(&launcher->lock);

    int64_t now = clock_now();
    if (woken)
        launcher->rung_at = now;
    for (struct list *link; (link = list_pop(&mail));)
        accept_task(launcher, CONTAINER_OF(link, struct task, link), now);
    return !stopping;
}

/*
 * When an idle thread must look again, or 0 if it should not sleep. A graph cannot wake it, so
 * while there are doorbells it only naps: for a hundredth of the time since the last one rang.
 */
static int64_t sleep_until(struct launcher *launcher, int64_t now) {
    bool has_doorbells = !list_empty(&launcher->doorbell_sets);
    int64_t quiet_ns = now - launcher->rung_at;
    set_listening(launcher, has_doorbells && quiet_ns < launcher->options.doorbell_spin_ns);
    if (launcher->listening || now - launcher->busy_at <= launcher->options.spin_ns)
        return 0;
    return min64(next_release_at(launcher, now),
                 has_doorbells ? now + min64(quiet_ns / 100, LONGEST_NAP_NS) : NEVER);
}

static void *serve(void *argument) {
    struct launcher *launcher = argument;
    for (unsigned idle_polls = 0;;) {
        int64_t now = clock_now();
        bool busy = queue_poll(&launcher->queue, now);
        if (busy || !launcher->queue.inflight_count)
            atomic_store_explicit(&launcher->progress_at, now, memory_order_relaxed);
        busy |= poll_doorbells(launcher, now);
        busy |= now >= next_release_at(launcher, now) ? release_oldest(launcher)
                                                      : queue_launch(&launcher->queue, now);
        if (busy || !queue_is_empty(&launcher->queue))
            launcher->busy_at = now;
        else if (++idle_polls % POLLS_A_YIELD == 0)
            sched_yield();
        int64_t deadline = sleep_until(launcher, now);
        if (deadline && !launcher->queue.inflight_count)
            launcher->progress_at = NEVER;
        if ((deadline || launcher->has_mail) && !read_mail(launcher, deadline))
            return NULL;
    }
}

bool launcher_start(struct backend_device *device, struct launcher_options options,
                    struct launcher **launcher, struct error *error) {
    struct launcher *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct launcher){.options = options,
                              .progress_at = NEVER,
                              .queue = {device, options.slice_ns, finish_run},
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .posted = PTHREAD_COND_INITIALIZER};
    list_init(&made->inbox);
    list_init(&made->outbox);
    list_init(&made->releases);
    list_init(&made->doorbell_sets);
    scheduler_init(&made->queue.scheduler);
    cohorts_init(&made->queue.cohorts, options.cohort_waits);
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
    cohorts_free(&launcher->queue.cohorts);
    free(launcher);
}

void launcher_post(struct launcher *launcher, struct task *task) {
    pthread_mutex_lock(&launcher->lock);
    list_append(&launcher->inbox, &task->link);
    unlock_and_wake(launcher);
}

void launcher_wake(struct launcher *launcher) {
    pthread_mutex_lock(&launcher->lock);
    launcher->woken = true;
    unlock_and_wake(launcher);
}

void launcher_count_client(struct launcher *launcher, bsk_priority priority, int change) {
    launcher->queue.connected[priority] += change;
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

const struct device_stats *launcher_stats(const struct launcher *launcher) {
    return &launcher->queue.stats;
}

int64_t launcher_stalled_ns(const struct launcher *launcher) {
    return max64(clock_now() - launcher->progress_at, 0);
}
