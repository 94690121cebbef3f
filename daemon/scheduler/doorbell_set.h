/*
 * One connection's doorbells (proto/doorbell.h). The event loop binds each to a run, and the launch
 * thread polls them. The two threads share the set under its lock.
 */
#pragma once

#include "base/table.h"
#include "daemon/scheduler/task.h"
#include "proto/doorbell.h"

#include <pthread.h>

/* A bound doorbell. If the launch thread unbinds it, its run's task comes back to the loop. */
struct doorbell_binding {
    struct run run;
    struct doorbell_set *set;
    uint32_t index;
    bool own_errors;
    struct error error; /* with `own_errors`: the first that has not been taken */
    bool running;
    bool expires; /* it is unbound after `last_run` */
    uint32_t runs, last_run;
};

/* The launch thread hands its task back once it is closing and none of its bindings is running. */
struct doorbell_set {
    struct task task;
    struct doorbell_page *page;
    _Atomic uint32_t extent; /* no doorbell from here on has ever been bound */
    atomic_bool closing;

    pthread_mutex_t lock;  /* guards this group, and the bindings apart from their runs */
    struct table bindings; /* by index */
    struct error error;    /* the first that has not been taken */

    /* The launch thread's own. */
    uint32_t next_line;
    int running;
};

/* `memfd` is the page, for the client. */
bool doorbell_set_create(struct doorbell_set *set, int *memfd, struct error *error);
void doorbell_set_destroy(struct doorbell_set *set);

/* ---- On the event loop ---- */

/* The binding's doorbell must be unbound. */
bool doorbell_set_bind(struct doorbell_set *set, struct doorbell_binding *binding,
                       struct error *error);

/* `binding` gets what was bound there, or NULL. Fails if that is running. */
bool doorbell_set_unbind(struct doorbell_set *set, uint32_t index,
                         struct doorbell_binding **binding, struct error *error);

/* Unbinds it after `last_run`, or with NULL after any run in flight. True if that is at once. */
bool doorbell_set_retire(struct doorbell_binding *binding, const uint32_t *last_run);

/* Fails with the first error since the last call: this doorbell's, or the connection's. */
bool doorbell_set_take_error(struct doorbell_set *set, const uint32_t *index, struct error *error);

/* ---- On the launch thread ---- */

/* Answers at most one ring, so that no page can hold the thread. Returns any run to start. */
struct run *doorbell_set_poll(struct doorbell_set *set);

/* Tells the ringer of the run's end. True if that was its last, and the binding is unbound. */
bool doorbell_set_finish(struct doorbell_binding *binding);
