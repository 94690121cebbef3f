#include "daemon/core/doorbell.h"

#include "daemon/scheduler/belfry.h"

#include <stdlib.h>

/* The launch thread has the belfry from its first binding on. */
struct doorbells {
    struct belfry belfry;
    struct session *session;
};

struct binding {
    struct bell bell;
    struct list link; /* among its plan's */
    struct plan *plan;
};

static void free_binding(struct bell *bell) {
    struct binding *binding = CONTAINER_OF(bell, struct binding, bell);
    list_remove(&binding->link);
    plan_unref(binding->plan);
    free(binding);
}

static void on_unbound(struct task *task) {
    free_binding(CONTAINER_OF(task, struct bell, run.task));
}

static void on_closed(struct task *task) {
    struct doorbells *doorbells = CONTAINER_OF(task, struct doorbells, belfry.task);
    struct session *session = doorbells->session;
    struct core *core = session->core;
    for (struct bell *bell; (bell = table_pop(&doorbells->belfry.bells));)
        free_binding(bell);
    account_refund(session->account, QUOTA_DOORBELLS, doorbells->belfry.extent);
    belfry_destroy(&doorbells->belfry);
    free(doorbells);
    session_unref(session);
    core_end_work(core);
}

bool doorbells_open(struct session *session, int *memfd, struct error *error) {
    struct doorbells *doorbells = malloc(sizeof *doorbells);
    if (!doorbells)
        return fail_no_memory(error);
    if (!belfry_create(&doorbells->belfry, memfd, error)) {
        free(doorbells);
        return false;
    }
    doorbells->belfry.task.done = on_closed;
    doorbells->session = session;
    session->doorbells = doorbells;
    session->references++;
    return true;
}

void doorbells_close(struct session *session) {
    struct doorbells *doorbells = session->doorbells;
    if (!doorbells)
        return;
    session->doorbells = NULL;
    core_begin_work(session->core);
    doorbells->belfry.closing = true;
    if (doorbells->belfry.extent)
        launcher_wake(session->device->launcher);
    else
        on_closed(&doorbells->belfry.task);
}

/* What costs the launch thread time is how far it must poll, so that is what is charged. */
static bool extend_to(struct session *session, uint32_t index, struct error *error) {
    struct belfry *belfry = &session->doorbells->belfry;
    uint32_t extent = belfry->extent;
    if (index >= DOORBELL_COUNT)
        return fail(error, BSK_LIMIT, "a connection has %d doorbells, so none is number %u",
                    DOORBELL_COUNT, index);
    if (index < extent)
        return true;
    if (!account_charge(session->account, QUOTA_DOORBELLS, index + 1 - extent, error))
        return false;
    belfry->extent = index + 1;
    if (!extent)
        launcher_post(session->device->launcher, &belfry->task);
    return true;
}

/* Gives the caller a reference. */
static bool find_target(const struct session *session, const Wire__BindDoorbell *message,
                        struct plan **plan, struct error *error) {
    if (message->target_case == WIRE__BIND_DOORBELL__TARGET_ONCE)
        return plan_new(session, message->once, QUOTA_QUEUED_JOBS, plan, error);
    if (!plan_find(session, message->plan, plan, error))
        return false;
    (*plan)->references++;
    return true;
}

static bool bind_target(struct session *session, const Wire__BindDoorbell *message,
                        struct error *error) {
    struct plan *plan;
    if (!find_target(session, message, &plan, error))
        return false;
    struct binding *binding = malloc(sizeof *binding);
    if (!binding) {
        plan_unref(plan);
        return fail_no_memory(error);
    }
    *binding = (struct binding){
        .bell = {.run = {.task = {.kind = TASK_BELL, .done = on_unbound},
                         .customer = &session->customer,
                         .jobs = plan->program.jobs,
                         .count = plan->program.count},
                 .index = message->doorbell,
                 .own_errors = message->own_errors,
                 .finite = message->target_case == WIRE__BIND_DOORBELL__TARGET_ONCE,
                 .last_run = 1},
        .plan = plan,
    };
    list_append(&plan->bindings, &binding->link);
    if (belfry_bind(&session->doorbells->belfry, &binding->bell, error))
        return true;
    free_binding(&binding->bell);
    return false;
}

bool doorbell_bind(struct request request, const Wire__BindDoorbell *message, struct error *error) {
    struct session *session = request.session;
    struct bell *previous;
    if (!extend_to(session, message->doorbell, error) ||
        !belfry_unbind(&session->doorbells->belfry, message->doorbell, &previous, error))
        return false;
    if (previous)
        free_binding(previous);
    if (message->target_case && !bind_target(session, message, error))
        return false;
    launcher_wake(session->device->launcher);
    request_succeed(request);
    return true;
}

static bool index_last_runs(const Wire__DestroyPlan *message, struct table *by_doorbell,
                            struct error *error) {
    for (size_t i = 0; i < message->n_last_runs; i++) {
        Wire__LastRun *last = message->last_runs[i];
        if (last->doorbell >= DOORBELL_COUNT || table_find(by_doorbell, last->doorbell))
            return fail(error, BSK_INVALID, "doorbell %u does not exist, or is listed twice",
                        last->doorbell);
        if (!table_insert(by_doorbell, last->doorbell, &last->runs, error))
            return false;
    }
    return true;
}

bool doorbell_destroy_plan(struct request request, const Wire__DestroyPlan *message,
                           struct error *error) {
    struct table last_runs = {0};
    struct plan *plan;
    bool ok = index_last_runs(message, &last_runs, error) &&
              plan_take(request.session, message->plan, &plan, error);
    if (ok) {
        list_for_each (link, &plan->bindings) {
            struct bell *bell = &CONTAINER_OF(link, struct binding, link)->bell;
            if (belfry_retire(bell, table_find(&last_runs, bell->index)))
                free_binding(bell);
        }
        plan_unref(plan);
        request_succeed(request);
    }
    table_free(&last_runs);
    return ok;
}

bool doorbell_take_error(struct request request, const Wire__TakeError *message,
                         struct error *error) {
    if (!belfry_take_error(&request.session->doorbells->belfry,
                           message->has_doorbell ? &message->doorbell : NULL, error))
        return false;
    request_succeed(request);
    return true;
}
