#include "daemon/core/doorbell.h"

#include "daemon/scheduler/doorbell_set.h"

#include <stdlib.h>

/* The launch thread polls the doorbell set from its first binding on. */
struct doorbells {
    struct doorbell_set set;
    struct session *session;
};

struct plan_binding {
    struct doorbell_binding binding;
    struct list link; /* among its plan's bindings */
    struct plan *plan;
};

static void free_binding(struct doorbell_binding *binding) {
    struct plan_binding *bound = CONTAINER_OF(binding, struct plan_binding, binding);
    list_remove(&bound->link);
    plan_unref(bound->plan);
    free(bound);
}

static void on_unbound(struct task *task) {
    free_binding(CONTAINER_OF(task, struct doorbell_binding, run.task));
}

static void on_closed(struct task *task) {
    struct doorbells *doorbells = CONTAINER_OF(task, struct doorbells, set.task);
    struct session *session = doorbells->session;
    struct core *core = session->core;
    for (struct doorbell_binding *binding; (binding = table_pop(&doorbells->set.bindings));)
        free_binding(binding);
    account_refund(session->account, QUOTA_DOORBELLS, doorbells->set.extent);
    doorbell_set_destroy(&doorbells->set);
    free(doorbells);
    session_unref(session);
    core_end_work(core);
}

bool doorbells_open(struct session *session, int *memfd, struct error *error) {
    struct doorbells *doorbells = malloc(sizeof *doorbells);
    if (!doorbells)
        return fail_no_memory(error);
    if (!doorbell_set_create(&doorbells->set, memfd, error)) {
        free(doorbells);
        return false;
    }
    doorbells->set.task.done = on_closed;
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
    doorbells->set.closing = true;
    if (doorbells->set.extent)
        launcher_wake(session->device->launcher);
    else
        on_closed(&doorbells->set.task);
}

/* What costs the launch thread time is how far it must poll, so that is what is charged. */
static bool extend_to(struct session *session, uint32_t index, struct error *error) {
    struct doorbell_set *set = &session->doorbells->set;
    uint32_t extent = set->extent;
    if (index >= DOORBELL_COUNT)
        return fail(error, BSK_LIMIT, "a connection has %d doorbells, so none is number %u",
                    DOORBELL_COUNT, index);
    if (index < extent)
        return true;
    if (!account_charge(session->account, QUOTA_DOORBELLS, index + 1 - extent, error))
        return false;
    set->extent = index + 1;
    if (!extent)
        launcher_post(session->device->launcher, &set->task);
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
    struct plan_binding *bound = malloc(sizeof *bound);
    if (!bound) {
        plan_unref(plan);
        return fail_no_memory(error);
    }
    *bound = (struct plan_binding){
        .binding = {.run = {.task = {.kind = TASK_DOORBELL_BINDING, .done = on_unbound},
                            .client = &session->client,
                            .jobs = plan->program.jobs,
                            .count = plan->program.count},
                    .index = message->doorbell,
                    .own_errors = message->own_errors,
                    .expires = message->target_case == WIRE__BIND_DOORBELL__TARGET_ONCE,
                    .last_run = 1},
        .plan = plan,
    };
    list_append(&plan->bindings, &bound->link);
    if (doorbell_set_bind(&session->doorbells->set, &bound->binding, error))
        return true;
    free_binding(&bound->binding);
    return false;
}

bool doorbell_bind(struct request request, const Wire__BindDoorbell *message, struct error *error) {
    struct session *session = request.session;
    struct doorbell_binding *previous;
    if (!extend_to(session, message->doorbell, error) ||
        !doorbell_set_unbind(&session->doorbells->set, message->doorbell, &previous, error))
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
            struct doorbell_binding *binding =
                &CONTAINER_OF(link, struct plan_binding, link)->binding;
            if (doorbell_set_retire(binding, table_find(&last_runs, binding->index)))
                free_binding(binding);
        }
        plan_unref(plan);
        request_succeed(request);
    }
    table_free(&last_runs);
    return ok;
}

bool doorbell_take_error(struct request request, const Wire__TakeError *message,
                         struct error *error) {
    if (!doorbell_set_take_error(&request.session->doorbells->set,
                                 message->has_doorbell ? &message->doorbell : NULL, error))
        return false;
    request_succeed(request);
    return true;
}
