/* Runs plans and other jobs through doorbells, from the CPU or from a stream. */
#include "client/lib/ring.h"

#include "client/lib/direct.h"
#include "client/lib/encode.h"
#include "client/lib/plan.h"

static enum ringer ringer_of(const struct stream *stream) {
    return !stream ? RUNG_BY_CPU : stream->graph ? RUNG_BY_GRAPH : RUNG_BY_STREAM;
}

static bool bind_doorbell(bsk_client *client, const struct doorbell_binding *binding,
                          struct doorbell_target target, struct error *error) {
    Wire__BindDoorbell message = {MESSAGE(bind_doorbell), .doorbell = binding->index,
                                  .has_own_errors = binding->ringer == RUNG_BY_CPU,
                                  .own_errors = true};
    if (target.once) {
        message.target_case = WIRE__BIND_DOORBELL__TARGET_ONCE;
        message.once = target.once;
    } else if (target.plan) {
        message.target_case = WIRE__BIND_DOORBELL__TARGET_PLAN;
        message.plan = target.plan;
    }
    return client_call(client, &REQUEST(BIND_DOORBELL, bind_doorbell, &message), error);
}

/* With the lock held. A stream may ring again before it has passed: its rings are in order. */
static struct doorbell_binding *reuse_binding(const struct doorbell_set *doorbells,
                                              const struct plan *plan,
                                              const struct stream *stream) {
    enum ringer ringer = ringer_of(stream);
    list_for_each (link, &plan->bindings) {
        struct doorbell_binding *binding = CONTAINER_OF(link, struct doorbell_binding, link);
        if (binding->ringer == ringer && !binding->held &&
            ((ringer == RUNG_BY_STREAM && binding->stream == stream->id) ||
             binding_is_idle(doorbells, binding))) {
            binding->held = true;
            return binding;
        }
    }
    return NULL;
}

struct doorbell_binding *ring_hold_spare(bsk_client *client, bsk_plan plan,
                                         const struct stream *stream) {
    pthread_mutex_lock(&client->doorbells->lock);
    const struct plan *found = table_find(&client->plans, plan.id);
    struct doorbell_binding *binding =
        found ? reuse_binding(client->doorbells, found, stream) : NULL;
    pthread_mutex_unlock(&client->doorbells->lock);
    return binding;
}

bool ring_hold(bsk_client *client, struct doorbell_target target, const struct stream *stream,
               struct doorbell_binding **held, struct error *error) {
    struct doorbell_set *doorbells = client->doorbells;
    struct plan *plan = NULL;
    struct doorbell_binding *binding = NULL;
    pthread_mutex_lock(&doorbells->lock);
    bool ok = (target.once || plan_find(client, target.plan, &plan, error)) &&
              (!stream || stream_pin(stream, doorbells->page, &doorbells->pinned, error));
    *held = ok && plan ? reuse_binding(doorbells, plan, stream) : NULL;
    ok = ok && (*held || doorbell_set_take(doorbells, ringer_of(stream), &binding, error));
    pthread_mutex_unlock(&doorbells->lock);
    if (!ok || *held)
        return ok;

    ok = bind_doorbell(client, binding, target, error);
    pthread_mutex_lock(&doorbells->lock);
    plan = table_find(&client->plans, target.plan);
    if (ok)
        list_append(plan ? &plan->bindings : &doorbells->planless, &binding->link);
    else
        doorbell_set_give_back(doorbells, binding);
    pthread_mutex_unlock(&doorbells->lock);
    *held = ok ? binding : NULL;
    return ok;
}

static bool take_error(bsk_client *client, const struct doorbell_binding *binding,
                       struct error *error) {
    Wire__TakeError message = {MESSAGE(take_error), binding != NULL, binding ? binding->index : 0};
    return client_call(client, &REQUEST(TAKE_ERROR, take_error, &message), error);
}

bool ring_check_alive(bsk_client *client, struct error *error) {
    if (!doorbell_set_daemon_has_gone(client->doorbells))
        return true;
    rpc_await_failure(&client->rpc, NEVER, error);
    return false;
}

static bool ring_from_cpu(bsk_client *client, struct doorbell_binding *binding,
                          struct error *error) {
    uint32_t outcome = doorbell_set_ring(client->doorbells, binding);
    bool ok = outcome == DOORBELL_SUCCEEDED ||
              (ring_check_alive(client, error) && take_error(client, binding, error) &&
               fail(error, BSK_PROTOCOL, "the plan failed, and the daemon has no reason"));
    binding->held = false;
    return ok;
}

bool ring_held(bsk_client *client, struct doorbell_target target, const struct stream *stream,
               struct doorbell_binding *binding, struct error *error) {
    struct doorbell_set *doorbells = client->doorbells;
    struct error ignored;
    if (!stream)
        return ring_from_cpu(client, binding, error);
    if (stream->graph)
        return stream_watch_graph(stream, &binding->held, error) &&
               stream_ring(stream, &doorbells->pinned, binding->index, error);

    doorbell_set_wake_daemon(doorbells);
    bool ok = stream_ring(stream, &doorbells->pinned, binding->index, error);
    if (!ok && target.once) /* or it would hold its buffers for ever */
        bind_doorbell(client, binding, (struct doorbell_target){0}, &ignored);
    pthread_mutex_lock(&doorbells->lock);
    binding->rings += ok;
    binding->stream = stream->id;
    binding->held = false;
    pthread_mutex_unlock(&doorbells->lock);
    return ok;
}

static bool run(bsk_client *client, struct doorbell_target target, const struct stream *stream,
                struct error *error) {
    HOLD_CONNECTION(client);
    struct doorbell_binding *binding;
    return ring_hold(client, target, stream, &binding, error) &&
           ring_held(client, target, stream, binding, error);
}

bsk_status bsk_plan_run(bsk_client *client, bsk_plan plan) {
    struct error *error = api_error();
    return api_status(client_check(client, error) &&
                      run(client, (struct doorbell_target){plan.id}, NULL, error));
}

static bool enqueue(bsk_client *client, struct doorbell_target target, bsk_stream handle,
                    struct error *error) {
    HOLD_CONNECTION(client);
    struct stream stream;
    if (!ring_check_alive(client, error) ||
        !stream_open(handle, client->info.device, &stream, error))
        return false;
    bool ok =
        stream.graph && target.once
            ? fail(error, BSK_UNSUPPORTED,
                   "the stream is capturing a graph, which needs a plan and bsk_plan_enqueue()")
            : run(client, target, &stream, error);
    stream_close(&stream);
    return ok;
}

bsk_status bsk_plan_enqueue(bsk_client *client, bsk_plan plan, bsk_stream stream) {
    struct error *error = api_error();
    return api_status(client_check(client, error) &&
                      enqueue(client, (struct doorbell_target){plan.id}, stream, error));
}

bsk_status bsk_enqueue(bsk_client *client, const bsk_job *const *jobs, size_t count,
                       bsk_stream stream) {
    struct error *error = api_error();
    struct arena arena = {.cap = PROTOCOL_DECODED_BYTES};
    Wire__Submit message = {MESSAGE(submit)};
    if (!client_check(client, error))
        return error->code;
    if (direct_takes(client, jobs, count))
        return bsk_enqueue_direct(client, jobs, count, stream);
    bool ok = encode_jobs(client, &arena, jobs, count, &message, NULL, error) &&
              enqueue(client, (struct doorbell_target){.once = &message}, stream, error);
    arena_free(&arena);
    return api_status(ok);
}

static bool check_none_lost(bsk_client *client, struct error *error) {
    return !client->has_lost_jobs || !atomic_exchange(&client->has_lost_jobs, false) ||
           fail(error, BSK_RESTARTED,
                "a restart of the daemon cut off jobs on a stream, so their results are not valid; "
                "run them again");
}

bool ring_check_served(bsk_client *client, struct error *error) {
    return check_none_lost(client, error) && ring_check_alive(client, error) &&
           (!client->doorbells->page->failed || take_error(client, NULL, error));
}

static bool check_no_old_graph(bsk_client *client, struct error *error) {
    bool any = false;
    list_for_each (link, &client->old_doorbells) {
        struct doorbell_set *set = CONTAINER_OF(link, struct doorbell_set, link);
        any |= doorbell_set_take_graph_rings(set);
        any |= doorbell_set_count_in_graphs(set) > 0;
    }
    if (any)
        client->has_lost_jobs = false;
    return !any || fail(error, BSK_RESTARTED,
                        "a CUDA graph has jobs for a daemon that has gone, and its replays skip "
                        "them; delete the graph, and capture it again");
}

bsk_status bsk_check(bsk_client *client) {
    struct error *error = api_error();
    if (!client_check(client, error) || !direct_check(client, error))
        return error->code;
    HOLD_CONNECTION(client);
    struct doorbell_set *doorbells = client->doorbells;
    bool is_only_direct = client->direct && !doorbells->watched;
    bool ok = check_no_old_graph(client, error) &&
              (is_only_direct ? check_none_lost : ring_check_served)(client, error);
    if (!ok && doorbells->dead) {
        doorbells->end_is_reported = true;
        doorbell_set_take_graph_rings(doorbells);
    }
    return api_status(ok);
}
