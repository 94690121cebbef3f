/* A connection's doorbells (proto/doorbell.h). If the daemon dies, a thread releases them all. */
#pragma once

#include "client/lib/cuda/stream.h"
#include "client/lib/rpc.h"

enum ringer { RUNG_BY_CPU, RUNG_BY_STREAM, RUNG_BY_GRAPH };

/* libbsk's record of one doorbell in the page. */
struct doorbell_binding {
    struct list link; /* among its plan's, or the planless ones */
    uint32_t index;
    enum ringer ringer;
    uint32_t rings;   /* since it was bound, if a stream rings it */
    uint64_t stream;  /* the last to ring it */
    int64_t last_ns;  /* that a run took, if the CPU rings it */
    atomic_bool held; /* by a call, or by a graph */
};

struct doorbell_set {
    struct list
        link; /* among its client's old sets, or the closed ones that a graph may still ring */
    struct rpc *rpc;
    struct doorbell_page *page;
    atomic_bool watched, dead;   /* `watcher` has started; it has seen the daemon go */
    atomic_bool end_is_reported; /* by bsk_check() */

    pthread_mutex_t lock; /* guards the rest, the bindings, and the client's plans */
    struct table all;     /* by index */
    struct list planless; /* bound to no plan; each can be reused once it is idle */
    struct pinned_page pinned;
    pthread_t watcher; /* from the first binding on */
    bool is_stopped;
};

bool doorbell_set_open(struct rpc *rpc, int memfd, struct doorbell_set **doorbells,
                       struct error *error);

/* Shuts the connection down, and so releases every doorbell for good. */
void doorbell_set_stop(struct doorbell_set *doorbells);

/* Once it has stopped. The page stays for as long as some graph could ring in it. */
void doorbell_set_close(struct doorbell_set *doorbells);

/* ---- With the lock held ---- */

/* True if nobody holds it and all of its rings have been run. A stream that has yet to see the
 * last outcome is at worst held until the next. */
bool binding_is_idle(const struct doorbell_set *doorbells, const struct doorbell_binding *binding);

static inline bool binding_is_in_a_graph(const struct doorbell_binding *binding) {
    return binding->ringer == RUNG_BY_GRAPH && binding->held;
}

/* Gives a binding that is held, in no list, and ready for a target. */
bool doorbell_set_take(struct doorbell_set *doorbells, enum ringer ringer,
                       struct doorbell_binding **binding, struct error *error);

/* Returns a binding that the daemon refused. */
void doorbell_set_give_back(struct doorbell_set *doorbells, struct doorbell_binding *binding);

/* ---- Without it ---- */

/* From the first doorbell on, this costs no system call. */
bool doorbell_set_daemon_has_gone(const struct doorbell_set *doorbells);

/* How many doorbells are in graphs that still exist. */
uint32_t doorbell_set_count_in_graphs(struct doorbell_set *doorbells);

/* Once it has stopped: true if a stream's job has failed or has not run, or a graph's may have. */
bool doorbell_set_may_have_lost_runs(struct doorbell_set *doorbells);

/* Once the daemon has gone: true if a graph has rung since the last call. */
bool doorbell_set_take_graph_rings(struct doorbell_set *doorbells);

/* True if a doorbell with no plan is waiting only for its stream to pass it. */
bool doorbell_set_any_planless_is_queued(struct doorbell_set *doorbells);

/* Wakes the daemon, unless it is already polling the page. */
void doorbell_set_wake_daemon(struct doorbell_set *doorbells);

/* Rings and waits. Returns the outcome, or 0 if the daemon has gone. */
uint32_t doorbell_set_ring(struct doorbell_set *doorbells, struct doorbell_binding *binding);
