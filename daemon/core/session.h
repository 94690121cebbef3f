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

    struct table buffers, reservations, handles, models, plans;
    struct allocation_pool *pools[2]; /* by whether they trust other users. NULL until needed */
    uint64_t buffer_bytes, mapped_bytes;
    uint32_t queued_jobs, mapped_weights;
    struct pool_use pool_use[WORK_KINDS];
    struct client_state client;
};

void session_unref(struct session *session);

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
};

struct request request_begin(struct session *session, uint64_t id);
void request_answer(struct request request, Wire__Reply *reply);
void request_answer_with(struct request request, Wire__Reply *reply, int fd); /* which stays open */
void request_succeed(struct request request);
void request_created(struct request request, uint64_t id);
void request_fail(struct request request, const struct error *error);
