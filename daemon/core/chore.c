#include "daemon/core/chore.h"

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

static struct lane *lane_of(const struct chore *chore) {
    return &chore->request.session->core->lanes[chore->lane];
}

static struct pool_use *use_by_user(const struct chore *chore) {
    return &chore->request.session->account->pool_use[chore->lane];
}

static struct pool_use *use_by_client(const struct chore *chore) {
    return &chore->request.session->pool_use[chore->lane];
}

static void count_running(const struct chore *chore, int change) {
    lane_of(chore)->running += change;
    use_by_user(chore)->running += change;
    use_by_client(chore)->running += change;
}

static bool has_thread(const struct chore *chore) {
    int spare = SPARE_THREADS * (!use_by_client(chore)->running + !use_by_user(chore)->running);
    return lane_of(chore)->running < lane_of(chore)->width + spare;
}

static bool has_waited_longer(const struct chore *a, const struct chore *b) {
    if (use_by_user(a)->last_turn != use_by_user(b)->last_turn)
        return use_by_user(a)->last_turn < use_by_user(b)->last_turn;
    return use_by_client(a)->last_turn < use_by_client(b)->last_turn;
}

/* NULL if none may start. */
static struct chore *choose_next(const struct lane *lane) {
    struct chore *best = NULL;
    list_for_each (link, &lane->waiting) {
        struct chore *chore = CONTAINER_OF(link, struct chore, link);
        if (has_thread(chore) && (!best || has_waited_longer(chore, best)))
            best = chore;
    }
    return best;
}

static void advance(struct lane *lane, uv_loop_t *loop) {
    for (struct chore *chore; (chore = choose_next(lane));) {
        list_remove(&chore->link);
        count_running(chore, 1);
        use_by_user(chore)->last_turn = use_by_client(chore)->last_turn = ++lane->turns;
        uv_queue_work(loop, &chore->pool_work, work, after_work);
    }
}

static void after_work(uv_work_t *pool_work, int status) {
    (void)status;
    struct chore *chore = CONTAINER_OF(pool_work, struct chore, pool_work);
    count_running(chore, -1);
    advance(lane_of(chore), pool_work->loop);
    account_refund(chore->request.session->account, QUOTA_PENDING_LOADS, 1);
    struct error error = chore->error;
    if (!error.code)
        chore_is_wanted(chore, &error);
    chore->finish(chore, &error);
}

void chore_start(struct chore *chore, enum lane_kind lane, struct frame_fds *fds) {
    struct session *session = chore->request.session;
    struct error error;
    if (!account_charge(session->account, QUOTA_PENDING_LOADS, 1, &error)) {
        chore->finish(chore, &error);
        return;
    }
    chore->fds = *fds;
    fds->count = 0;
    chore->lane = lane;
    list_append(&lane_of(chore)->waiting, &chore->link);
    advance(lane_of(chore), session->core->loop);
}
