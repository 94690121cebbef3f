#include "daemon/core/pool_work.h"

bool pool_work_is_wanted(const struct pool_work *work, struct error *error) {
    return !work->request.session->client.gone ||
           fail(error, BSK_UNAVAILABLE, "the client has gone");
}

static void on_pool_thread(uv_work_t *uv_work) {
    struct pool_work *work = CONTAINER_OF(uv_work, struct pool_work, uv_work);
    if (pool_work_is_wanted(work, &work->error))
        work->run(work, &work->error);
    frame_fds_close(&work->fds);
}

static void after_work(uv_work_t *uv_work, int status);

static struct work_queue *queue_of(const struct pool_work *work) {
    return &work->request.session->core->work_queues[work->kind];
}

static struct pool_use *use_by_user(const struct pool_work *work) {
    return &work->request.session->account->pool_use[work->kind];
}

static struct pool_use *use_by_client(const struct pool_work *work) {
    return &work->request.session->pool_use[work->kind];
}

static void count_running(const struct pool_work *work, int change) {
    queue_of(work)->running += change;
    use_by_user(work)->running += change;
    use_by_client(work)->running += change;
}

static bool has_thread(const struct pool_work *work) {
    int spare = SPARE_THREADS * (!use_by_client(work)->running + !use_by_user(work)->running);
    return queue_of(work)->running < queue_of(work)->width + spare;
}

static bool has_waited_longer(const struct pool_work *a, const struct pool_work *b) {
    if (use_by_user(a)->last_turn != use_by_user(b)->last_turn)
        return use_by_user(a)->last_turn < use_by_user(b)->last_turn;
    return use_by_client(a)->last_turn < use_by_client(b)->last_turn;
}

/* NULL if none may start. */
static struct pool_work *choose_next(const struct work_queue *queue) {
    struct pool_work *best = NULL;
    list_for_each (link, &queue->waiting) {
        struct pool_work *work = CONTAINER_OF(link, struct pool_work, link);
        if (has_thread(work) && (!best || has_waited_longer(work, best)))
            best = work;
    }
    return best;
}

static void advance(struct work_queue *queue, uv_loop_t *loop) {
    for (struct pool_work *work; (work = choose_next(queue));) {
        list_remove(&work->link);
        count_running(work, 1);
        use_by_user(work)->last_turn = use_by_client(work)->last_turn = ++queue->turns;
        uv_queue_work(loop, &work->uv_work, on_pool_thread, after_work);
    }
}

static void after_work(uv_work_t *uv_work, int status) {
    (void)status;
    struct pool_work *work = CONTAINER_OF(uv_work, struct pool_work, uv_work);
    count_running(work, -1);
    advance(queue_of(work), uv_work->loop);
    account_refund(work->request.session->account, QUOTA_PENDING_LOADS, 1);
    struct error error = work->error;
    if (!error.code)
        pool_work_is_wanted(work, &error);
    work->finish(work, &error);
}

void pool_work_start(struct pool_work *work, enum work_kind kind, struct frame_fds *fds) {
    struct session *session = work->request.session;
    struct error error;
    if (!account_charge(session->account, QUOTA_PENDING_LOADS, 1, &error)) {
        work->finish(work, &error);
        return;
    }
    work->fds = *fds;
    fds->count = 0;
    work->kind = kind;
    list_append(&queue_of(work)->waiting, &work->link);
    advance(queue_of(work), session->core->loop);
}
