/* A device's launch thread. It runs jobs, listens for doorbells, and frees memory in the gaps. */
#pragma once

#include "daemon/scheduler/cohort.h"

struct launcher;

struct launcher_options {
    int64_t spin_ns;          /* how long an idle thread polls before it sleeps */
    int64_t doorbell_spin_ns; /* the same, after a doorbell */
    int64_t slice_ns;
    struct cohort_waits cohort_waits;
    void (*notify)(void *context); /* called on the thread when there is something to collect */
    void *context;
};

bool launcher_start(struct backend_device *device, struct launcher_options options,
                    struct launcher **launcher, struct error *error);

/* Every task must have been collected. */
void launcher_stop(struct launcher *launcher);

void launcher_post(struct launcher *launcher, struct task *task);

/* A doorbell is about to ring, or a doorbell set is closing. */
void launcher_wake(struct launcher *launcher);

/* `change` is 1 as a client connects, and -1 as it goes. */
void launcher_count_client(struct launcher *launcher, bsk_priority priority, int change);

/* Calls `done` for each finished task. False once the device is lost; all runs then fail. */
bool launcher_collect(struct launcher *launcher, struct error *error);

const struct device_stats *launcher_stats(const struct launcher *launcher);

/* How long the thread has had launches without finishing any, or has been stuck in a call. */
int64_t launcher_stalled_ns(const struct launcher *launcher);
