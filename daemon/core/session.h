/* A client's state, and its requests. A session outlives its socket until its requests end. */
#pragma once

#include "daemon/core/core.h"
#include "proto/frame.h"

struct session {
    struct core *core;
    struct account *account;
    pid_t pid;
    int references;
    struct error over_limit; /* set if it has a spare place, which only bskctl may use */

    void (*send)(void *connection, const Wire__Reply *reply, int fd); /* `fd` stays open */
    void *connection;                                                 /* NULL once it has closed */

    uint64_t id; /* this group comes with hello */
    struct device *device;
    char *name;
    struct doorbells *doorbells; /* NULL again once they are closed */
    bool has_reconnected;        /* so it may still use the ids of what an earlier daemon had */

    struct table buffers, reservations, handles, models, plans;
    struct allocation_pool *pools[2]; /* by whether they trust other users. NULL until needed */
    uint64_t buffer_bytes, mapped_bytes;
    uint32_t queued_jobs, mapped_weights;
    struct pool_use pool_use[WORK_KINDS];
    struct client_state client;
};

void session_unref(struct session *session);

/* As fail(), for an id that is not among its own. `kind` is such as "plan". */
#define session_lacks(session, kind, id, error)                                                    \
    (session_explain_lack(session, kind, id, error), false)
void session_explain_lack(const struct session *session, const char *kind, uint64_t id,
                          struct error *error);

static inline bool session_is_visible(const struct session *session, const struct account *viewer) {
    return account_may_act_for(viewer, session->account);
}

/*
 * A request gets exactly one answer. A handler that returns true has answered or will; for one that
 * returns false, its caller answers with the error.
 */
struct request {
    struct session *session;
    uint64_t id;
    uint64_t former_id; /* as in the protocol, or 0 */
};

struct request request_begin(struct session *session, const Wire__Request *message);
void request_answer(struct request request, Wire__Reply *reply);
void request_answer_with(struct request request, Wire__Reply *reply, int fd); /* which stays open */
void request_succeed(struct request request);
void request_fail(struct request request, const struct error *error);

/* The id for what the request adds to `table`, which is one of its session's. */
bool request_new_id(struct request request, const struct table *table, uint64_t *id,
                    struct error *error);

/* A successful reply, with what it has of these. */
struct outcome {
    uint64_t created, subject;
};

void request_conclude(struct request request, struct outcome outcome);

/* After a change of names or tuning: the answer waits until the change would outlive the daemon. */
void request_conclude_once_kept(struct request request, struct outcome outcome);

/* Empties a list of the answers that have waited. */
void request_send_answers(struct list *answers);
