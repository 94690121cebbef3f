/*
 * A request that is too slow for the event loop: it does its work on libuv's thread pool.
 *
 * Users take turns, and so do each user's clients. Work cannot be interrupted, so a few threads are
 * kept for the clients that have nothing running, and a few more for such users.
 */
#pragma once

#include "daemon/core/session.h"

struct pool_work {
    /* On a pool thread. Skipped if the client has gone by then. */
    bool (*run)(struct pool_work *work, struct error *error);

    /* On the loop. Answers the request and frees `work`. `error->code` is 0 after success. */
    void (*finish)(struct pool_work *work, struct error *error);

    struct request request;
    struct frame_fds fds; /* open until `run` has ended */

    struct list link;
    enum work_kind kind;
    uv_work_t uv_work;
    struct error error;
};

/* The first three fields must be set. Takes `fds`. `finish` always follows, perhaps at once. */
void pool_work_start(struct pool_work *work, enum work_kind kind, struct frame_fds *fds);

/* Fails if nobody waits for the result any more. Any thread may ask. */
bool pool_work_is_wanted(const struct pool_work *work, struct error *error);
