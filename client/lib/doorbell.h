/* A connection's doorbells (proto/doorbell.h): who has which, and what the daemon's end does. */
#pragma once

#include "client/lib/channel.h"
#include "client/lib/cuda/stream.h"

enum ringer { RUNG_BY_CPU, RUNG_BY_STREAM, RUNG_BY_GRAPH };

struct bell {
    struct list link; /* among its plan's, or the loose ones */
    uint32_t index;
    enum ringer ringer;
    uint32_t rings;   /* since it was bound, if a stream rings it */
    uint64_t stream;  /* the last to ring it */
    atomic_bool held; /* by a call, or by a graph */
};

struct doorbells {
    struct list link; /* among the process's orphans */
    struct channel *channel;
    struct doorbell_page *page;
    atomic_bool watched, dead; /* `watcher` has started; it has seen the daemon go */

    pthread_mutex_t lock; /* guards the rest, the bells, and the client's plans */
    struct table all;     /* by index */
    struct list loose;    /* of no plan; each can be had again once it is idle */
    struct pinned_page pinned;
    pthread_t watcher; /* from the first bell on */
};

bool doorbells_open(struct channel *channel, int memfd, struct doorbells **doorbells,
                    struct error *error);

/* Shuts the connection down. The page stays for as long as some graph could ring in it. */
void doorbells_close(struct doorbells *doorbells);

/* ---- With the lock held ---- */

/* True if nobody holds it and all of its rings have been run. A stream that has yet to see the
 * last outcome is at worst held until the next. */
bool bell_is_idle(const struct doorbells *doorbells, const struct bell *bell);

static inline bool bell_is_in_a_graph(const struct bell *bell) {
    return bell->ringer == RUNG_BY_GRAPH && bell->held;
}

/* One that is held, in no list, and ready to be bound. */
bool doorbells_take(struct doorbells *doorbells, enum ringer ringer, struct bell **bell,
                    struct error *error);

/* For one that could not be bound. */
void doorbells_give_back(struct doorbells *doorbells, struct bell *bell);

/* ---- Without it ---- */

/* From the first doorbell on, this costs no system call. */
bool doorbells_daemon_has_gone(const struct doorbells *doorbells);

/* How many are in graphs that still exist. */
uint32_t doorbells_in_graphs(struct doorbells *doorbells);

/* True if one of no plan is waiting only for its stream to pass it. */
bool doorbells_any_loose_is_queued(struct doorbells *doorbells);

/* Makes sure that the daemon is listening hard. */
void doorbells_alert(struct doorbells *doorbells);

/* Rings and waits. Returns the outcome, or 0 if the daemon has gone. */
uint32_t doorbells_ring(struct doorbells *doorbells, const struct bell *bell);
