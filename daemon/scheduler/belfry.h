/*
 * One connection's doorbells (proto/doorbell.h). The event loop says what each runs, and the launch
 * thread listens for them. They share this under its lock.
 */
#pragma once

#include "base/table.h"
#include "daemon/scheduler/task.h"
#include "proto/doorbell.h"

#include <pthread.h>

/* A bound doorbell. If the launch thread unbinds it, its run's task comes back to the loop. */
struct bell {
    struct run run;
    struct belfry *belfry;
    uint32_t index;
    bool own_errors;
    struct error error; /* if it has its own: the first that has not been taken */
    bool running;
    bool finite; /* it is unbound after `last_run` */
    uint32_t runs, last_run;
};

/* As a task, it is listened to until it is closing and none of its bells is running. */
struct belfry {
    struct task task;
    struct doorbell_page *page;
    _Atomic uint32_t extent; /* no doorbell from here on has ever been bound */
    atomic_bool closing;

    pthread_mutex_t lock; /* guards this group, and the bells apart from their runs */
    struct table bells;   /* by index */
    struct error error;   /* the first that has not been taken */

    /* The launch thread's own. */
    uint32_t next_line;
    int running;
};

/* `memfd` is the page, for the client. */
bool belfry_create(struct belfry *belfry, int *memfd, struct error *error);
void belfry_destroy(struct belfry *belfry);

/* ---- On the event loop ---- */

/* Its index must be unbound. */
bool belfry_bind(struct belfry *belfry, struct bell *bell, struct error *error);

/* `bell` gets what was bound there, or NULL. Fails if that is running. */
bool belfry_unbind(struct belfry *belfry, uint32_t index, struct bell **bell, struct error *error);

/* Has it unbound after `last_run`, or if that is NULL as soon as it can be. True if it is now. */
bool belfry_retire(struct bell *bell, const uint32_t *last_run);

/* Fails with the first error since the last call: this doorbell's, or the connection's. */
bool belfry_take_error(struct belfry *belfry, const uint32_t *index, struct error *error);

/* ---- On the launch thread ---- */

/* Answers at most one ring, so that no page can hold the thread. Returns any run to start. */
struct run *belfry_listen(struct belfry *belfry);

/* Tells the ringer of the run's end. True if that was its last, and the bell is unbound. */
bool belfry_finish(struct bell *bell);
