/*
 * A request that is too slow for the event loop: it does its work on libuv's thread pool.
 *
 * Users take turns, and so do each user's clients. Work cannot be interrupted, so a few threads are
 * kept for the clients that have nothing running, and a few more for such users.
 */
#pragma once

#include "daemon/core/session.h"

struct chore {
    /* On a pool thread. Skipped if the client has gone by then. */
    bool (*work)(struct chore *chore, struct error *error);

    /* On the loop. Answers the request and frees the chore. `error->code` is 0 after success. */
    void (*finish)(struct chore *chore, struct error *error);

    struct request request;
    struct frame_fds fds; /* open until `work` has ended */

    struct list link;
    enum lane_kind lane;
    uv_work_t pool_work;
    struct error error;
};

/* With the first three fields set. Takes `fds`. `finish` always follows, perhaps at once. */
void chore_start(struct chore *chore, enum lane_kind lane, struct frame_fds *fds);

/* Fails if nobody waits for the result any more. Any thread may ask. */
bool chore_is_wanted(const struct chore *chore, struct error *error);
