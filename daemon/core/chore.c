#include "daemon/core/chore.h"

#include <stdio.h>
#include <stdlib.h>

void lanes_init(struct core *core) {
    char threads[16];
    core->imports = (struct lane){.width = 2};
    core->packings =
        (struct lane){.width = (int)min64(max64(uv_available_parallelism() / 2, 2), 8)};
    list_init(&core->imports.waiting);
    list_init(&core->packings.waiting);
    snprintf(threads, sizeof threads, "%d", core->imports.width + core->packings.width);
    setenv("UV_THREADPOOL_SIZE", threads, true);
}

bool chore_is_wanted(const struct chore *chore, struct error *error) {
    return !chore->request.session->customer.gone ||
           fail(error, BSK_UNAVAILABLE, "the client has gone");
}

static void work(uv_work_t *pool_work) {
    struct chore *chore = CONTAINER_OF(pool_work, struct chore, pool_work);
    if (chore_is_wanted(chore, &chore->error))
        chore->work(chore, &chore->error);
    frame_fds_close(&chore->fds);
}

static void after_work(uv_work_t *pool_work, int status);

static void advance(struct lane *lane, uv_loop_t *loop) {
    if (lane->running == lane->width || list_empty(&lane->waiting))
        return;
    struct chore *chore = CONTAINER_OF(list_pop(&lane->waiting), struct chore, link);
    lane->running++;
    uv_queue_work(loop, &chore->pool_work, work, after_work);
}

static void after_work(uv_work_t *pool_work, int status) {
    (void)status;
    struct chore *chore = CONTAINER_OF(pool_work, struct chore, pool_work);
    chore->lane->running--;
    advance(chore->lane, pool_work->loop);
    account_refund(chore->request.session->account, QUOTA_PENDING_LOADS, 1);
    struct error error = chore->error;
    if (!error.code)
        chore_is_wanted(chore, &error);
    chore->finish(chore, &error);
}

void chore_start(struct chore *chore, struct lane *lane, struct frame_fds *fds) {
    struct session *session = chore->request.session;
    struct error error;
    if (!account_charge(session->account, QUOTA_PENDING_LOADS, 1, &error)) {
        chore->finish(chore, &error);
        return;
    }
    chore->fds = *fds;
    fds->count = 0;
    chore->lane = lane;
    list_append(&lane->waiting, &chore->link);
    advance(lane, session->core->loop);
}
