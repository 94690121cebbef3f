#include "daemon/core/plan.h"

#include <stdlib.h>

bool plan_new(const struct session *session, const Wire__Submit *message, enum quota quota,
              struct plan **plan, struct error *error) {
    if (message->timed)
        return fail(error, BSK_UNSUPPORTED, "jobs that a doorbell runs cannot be timed");
    struct plan *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct plan){.device = session->device, .references = 1};
    list_init(&made->bindings);
    if (!program_check(session, message, quota, &made->program, error)) {
        free(made);
        return false;
    }
    made->device->plans++;
    *plan = made;
    return true;
}

void plan_unref(struct plan *plan) {
    if (--plan->references)
        return;
    plan->device->plans--;
    program_free(&plan->program);
    free(plan);
}

static void pin_buffers(const struct plan *plan, int change) {
    const struct table *buffers = &plan->program.refs.buffers;
    for (size_t i = 0; i < buffers->count; i++)
        ((struct buffer *)buffers->entries[i].value)->plans += change;
}

bool plan_create(struct request request, const Wire__Submit *message, struct error *error) {
    struct session *session = request.session;
    uint64_t id;
    struct plan *plan;
    if (!request_new_id(request, &session->plans, &id, error) ||
        !plan_new(session, message, QUOTA_PLANNED_JOBS, &plan, error))
        return false;
    if (!charges_add(&plan->program.charges, QUOTA_PLANS, 1, error) ||
        !table_insert(&session->plans, id, plan, error)) {
        plan_unref(plan);
        return false;
    }
    pin_buffers(plan, 1);
    request_conclude(request, (struct outcome){id});
    return true;
}

bool plan_find(const struct session *session, uint64_t id, struct plan **plan,
               struct error *error) {
    *plan = table_find(&session->plans, id);
    return *plan || session_lacks(session, "plan", id, error);
}

bool plan_take(struct session *session, uint64_t id, struct plan **plan, struct error *error) {
    if (!plan_find(session, id, plan, error))
        return false;
    table_remove(&session->plans, id);
    pin_buffers(*plan, -1);
    return true;
}

void plan_destroy_all(struct session *session) {
    for (struct plan *plan; (plan = table_pop(&session->plans));)
        plan_unref(plan);
    table_free(&session->plans);
}
