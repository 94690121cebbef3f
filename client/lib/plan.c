#include "client/lib/plan.h"

#include <inttypes.h>
#include <stdlib.h>

/* It fails only if the daemon has let go of the plan anyway. */
static void send_destroy(bsk_client *client, uint64_t id, Wire__LastRun **last_runs, size_t count) {
    Wire__DestroyPlan message = {MESSAGE(destroy_plan), id, count, last_runs};
    struct error ignored;
    client_call(client, &REQUEST(DESTROY_PLAN, destroy_plan, &message), &ignored);
}

/* `jobs` may be NULL. */
static bool remember(bsk_client *client, uint64_t id, const Wire__Submit *jobs,
                     struct error *error) {
    struct plan *plan = malloc(sizeof *plan + (jobs ? wire__submit__get_packed_size(jobs) : 0));
    if (!plan)
        return fail_no_memory(error);
    list_init(&plan->bindings);
    plan->size = jobs ? wire__submit__pack(jobs, plan->jobs) : 0;
    pthread_mutex_lock(&client->doorbells->lock);
    bool ok = table_insert(&client->plans, id, plan, error);
    pthread_mutex_unlock(&client->doorbells->lock);
    if (!ok)
        free(plan);
    return ok;
}

bool plan_create(bsk_client *client, Wire__Submit *message, enum plan_owner owner, bsk_plan *plan,
                 struct error *error) {
    uint64_t id = 0;
    if (!client_create(client, &REQUEST(CREATE_PLAN, create_plan, message), -1, &id, error))
        return false;
    if (!remember(client, id, owner == OWNED_BY_PROGRAM ? message : NULL, error)) {
        send_destroy(client, id, NULL, 0);
        return false;
    }
    plan->id = id;
    return true;
}

bool plan_is_in_a_graph(bsk_client *client, bsk_plan handle) {
    bool held = false;
    pthread_mutex_lock(&client->doorbells->lock);
    const struct plan *plan = table_find(&client->plans, handle.id);
    list_for_each (link, &plan->bindings)
        held |= binding_is_in_a_graph(CONTAINER_OF(link, struct doorbell_binding, link));
    pthread_mutex_unlock(&client->doorbells->lock);
    return held;
}

bool plan_find(const bsk_client *client, uint64_t id, struct plan **plan, struct error *error) {
    *plan = table_find(&client->plans, id);
    return *plan || fail(error, BSK_NOT_FOUND, "this connection has no plan %" PRIu64, id);
}

/* With the lock held. Lists how many runs the streams' doorbells are owed. */
static bool list_last_runs(const struct plan *plan, struct arena *arena, Wire__DestroyPlan *message,
                           struct error *error) {
    size_t count = 0;
    list_for_each (link, &plan->bindings)
        count++;
    Wire__LastRun *runs = arena_alloc(arena, (count + 1) * sizeof *runs);
    message->last_runs =
        (Wire__LastRun **)arena_alloc(arena, (count + 1) * sizeof(Wire__LastRun *));
    if (!runs || !message->last_runs)
        return fail_no_memory(error);
    list_for_each (link, &plan->bindings) {
        const struct doorbell_binding *binding = CONTAINER_OF(link, struct doorbell_binding, link);
        *runs = (Wire__LastRun){MESSAGE(last_run), binding->index, binding->rings};
        if (binding->ringer == RUNG_BY_STREAM)
            message->last_runs[message->n_last_runs++] = runs++;
    }
    return true;
}

bool plan_drop(bsk_client *client, uint64_t id, struct error *error) {
    struct doorbell_set *doorbells = client->doorbells;
    struct arena arena = {.cap = PROTOCOL_DECODED_BYTES};
    Wire__DestroyPlan message = {0};
    struct plan *plan;
    pthread_mutex_lock(&doorbells->lock);
    bool ok = plan_find(client, id, &plan, error) && list_last_runs(plan, &arena, &message, error);
    if (ok)
        table_remove(&client->plans, id);
    pthread_mutex_unlock(&doorbells->lock);
    if (ok) {
        send_destroy(client, id, message.last_runs, message.n_last_runs);
        pthread_mutex_lock(&doorbells->lock);
        list_move_all(&doorbells->planless, &plan->bindings);
        pthread_mutex_unlock(&doorbells->lock);
        free(plan);
    }
    arena_free(&arena);
    return ok;
}

void plan_destroy_all(bsk_client *client) {
    struct error ignored;
    pinned_wait_for_streams(&client->doorbells->pinned);
    while (client->plans.count &&
           plan_drop(client, client->plans.entries[client->plans.count - 1].key, &ignored))
        continue;
    table_free(&client->plans);
}

void plan_create_all_again(const bsk_client *client, bsk_client *fresh) {
    struct error refusal;
    for (size_t i = 0; i < client->plans.count; i++) {
        uint64_t id = client->plans.entries[i].key;
        const struct plan *plan = client->plans.entries[i].value;
        struct arena arena = {.cap = PROTOCOL_DECODED_BYTES};
        Wire__Submit *jobs =
            protocol_decode(&wire__submit__descriptor, plan->jobs, plan->size, &arena, &refusal);
        if (jobs)
            client_create(fresh, &REQUEST(CREATE_PLAN, create_plan, jobs), -1, &id, &refusal);
        arena_free(&arena);
    }
}

void plan_forget_doorbells(bsk_client *client) {
    for (size_t i = 0; i < client->plans.count; i++)
        list_init(&((struct plan *)client->plans.entries[i].value)->bindings);
}
