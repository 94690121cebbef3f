/*
 * A device's launch thread. The event loop hands it tasks and, when they are done, gets them back.
 * In between, the thread alone touches them.
 */
#pragma once

#include "daemon/backend/backend.h"
#include "daemon/core/scheduler.h"

#include <stdatomic.h>

struct task {
    struct list link;
    enum { TASK_RUN, TASK_RELEASE } kind;
    void (*done)(struct task *task); /* called on the event loop */
};

/* A client, as the launch thread knows it. It must outlive its runs. */
struct customer {
    struct tenant tenant;
    atomic_bool gone; /* its jobs that have not started are dropped */
    _Atomic uint64_t jobs, device_ns;
};

/* Jobs to run in order. A failed job skips the rest. */
struct run {
    struct task task;
    struct customer *customer;
    const struct job *jobs;
    size_t count;
    uint64_t *job_ns;   /* NULL, or zeros that get each job's time on the device */
    struct error error; /* the outcome */

    size_t next_job; /* these two start at 0 */
    int launches;
};

/* Memory that no job uses any more, to be freed in a gap between launches. */
struct release {
    struct task task;
    struct memory memory;
};

struct launcher;

struct launcher_options {
    int64_t spin_ns;               /* how long an idle thread polls before it sleeps */
    void (*notify)(void *context); /* called on the thread when there is something to collect */
    void *context;
};

bool launcher_start(struct backend_device *device, struct launcher_options options,
                    struct launcher **launcher, struct error *error);

/* Every task must have been collected. */
void launcher_stop(struct launcher *launcher);

void launcher_post(struct launcher *launcher, struct task *task);

/* Calls `done` for each finished task. False once the device is lost; all runs then fail. */
bool launcher_collect(struct launcher *launcher, struct error *error);

/* Jobs completed since the start. */
uint64_t launcher_jobs(const struct launcher *launcher);
