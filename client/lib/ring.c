/* Runs plans and other jobs through doorbells, from the CPU or from a stream. */
#include "client/lib/ring.h"

#include "client/lib/encode.h"
#include "client/lib/plan.h"

static enum ringer ringer_of(const struct stream *stream) {
    return !stream ? RUNG_BY_CPU : stream->graph ? RUNG_BY_GRAPH : RUNG_BY_STREAM;
}

static bool bind_bell(bsk_client *client, const struct bell *bell, struct target target,
                      struct error *error) {
    Wire__BindDoorbell message = {MESSAGE(bind_doorbell), .doorbell = bell->index,
                                  .has_own_errors = bell->ringer == RUNG_BY_CPU,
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
static struct bell *reuse_bell(const struct doorbells *doorbells, const struct plan *plan,
                               const struct stream *stream) {
    enum ringer ringer = ringer_of(stream);
    list_for_each (link, &plan->bells) {
        struct bell *bell = CONTAINER_OF(link, struct bell, link);
        if (bell->ringer == ringer && !bell->held &&
            ((ringer == RUNG_BY_STREAM && bell->stream == stream->id) ||
             bell_is_idle(doorbells, bell))) {
            bell->held = true;
            return bell;
        }
    }
    return NULL;
}

struct bell *ring_hold_spare(bsk_client *client, bsk_plan plan, const struct stream *stream) {
    pthread_mutex_lock(&client->doorbells->lock);
    const struct plan *found = table_find(&client->plans, plan.id);
    struct bell *bell = found ? reuse_bell(client->doorbells, found, stream) : NULL;
    pthread_mutex_unlock(&client->doorbells->lock);
    return bell;
}

bool ring_hold(bsk_client *client, struct target target, const struct stream *stream,
               struct bell **held, struct error *error) {
    struct doorbells *doorbells = client->doorbells;
    struct plan *plan = NULL;
    struct bell *bell = NULL;
    pthread_mutex_lock(&doorbells->lock);
    bool ok = (target.once || plan_find(client, target.plan, &plan, error)) &&
              (!stream || stream_pin(stream, doorbells->page, &doorbells->pinned, error));
    *held = ok && plan ? reuse_bell(doorbells, plan, stream) : NULL;
    ok = ok && (*held || doorbells_take(doorbells, ringer_of(stream), &bell, error));
    pthread_mutex_unlock(&doorbells->lock);
    if (!ok || *held)
        return ok;

    ok = bind_bell(client, bell, target, error);
    pthread_mutex_lock(&doorbells->lock);
    plan = table_find(&client->plans, target.plan);
    if (ok)
        list_append(plan ? &plan->bells : &doorbells->loose, &bell->link);
    else
        doorbells_give_back(doorbells, bell);
    pthread_mutex_unlock(&doorbells->lock);
    *held = ok ? bell : NULL;
    return ok;
}

static bool take_error(bsk_client *client, const struct bell *bell, struct error *error) {
    Wire__TakeError message = {MESSAGE(take_error), bell != NULL, bell ? bell->index : 0};
    return client_call(client, &REQUEST(TAKE_ERROR, take_error, &message), error);
}

bool ring_check_alive(bsk_client *client, struct error *error) {
    if (!doorbells_daemon_has_gone(client->doorbells))
        return true;
    channel_await_failure(&client->channel, error);
    return false;
}

static bool ring_from_cpu(bsk_client *client, struct bell *bell, struct error *error) {
    uint32_t outcome = doorbells_ring(client->doorbells, bell);
    bool ok = outcome == DOORBELL_SUCCEEDED ||
              (ring_check_alive(client, error) && take_error(client, bell, error) &&
               fail(error, BSK_PROTOCOL, "the plan failed, and the daemon has no reason"));
    bell->held = false;
    return ok;
}

bool ring_held(bsk_client *client, struct target target, const struct stream *stream,
               struct bell *bell, struct error *error) {
    struct doorbells *doorbells = client->doorbells;
    struct error ignored;
    if (!stream)
        return ring_from_cpu(client, bell, error);
    if (stream->graph)
        return stream_watch_graph(stream, &bell->held, error) &&
               stream_ring(stream, &doorbells->pinned, bell->index, error);

    doorbells_alert(doorbells);
    bool ok = stream_ring(stream, &doorbells->pinned, bell->index, error);
    if (!ok && target.once) /* or it would hold its buffers for ever */
        bind_bell(client, bell, (struct target){0}, &ignored);
    pthread_mutex_lock(&doorbells->lock);
    bell->rings += ok;
    bell->stream = stream->id;
    bell->held = false;
    pthread_mutex_unlock(&doorbells->lock);
    return ok;
}

static bool run(bsk_client *client, struct target target, const struct stream *stream,
                struct error *error) {
    struct bell *bell;
    return ring_hold(client, target, stream, &bell, error) &&
           ring_held(client, target, stream, bell, error);
}

bsk_status bsk_plan_run(bsk_client *client, bsk_plan plan) {
    struct error *error = api_error();
    return api_status(client_check(client, error) &&
                      run(client, (struct target){plan.id}, NULL, error));
}

static bool enqueue(bsk_client *client, struct target target, bsk_stream handle,
                    struct error *error) {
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
                      enqueue(client, (struct target){plan.id}, stream, error));
}

bsk_status bsk_enqueue(bsk_client *client, const bsk_job *const *jobs, size_t count,
                       bsk_stream stream) {
    struct error *error = api_error();
    struct arena arena = {.cap = PROTOCOL_DECODED_BYTES};
    Wire__Submit message = {MESSAGE(submit)};
    bool ok = client_check(client, error) &&
              encode_jobs(client, &arena, jobs, count, &message, NULL, error) &&
              enqueue(client, (struct target){.once = &message}, stream, error);
    arena_free(&arena);
    return api_status(ok);
}

bsk_status bsk_check(bsk_client *client) {
    struct error *error = api_error();
    return api_status(client_check(client, error) && ring_check_alive(client, error) &&
                      (!client->doorbells->page->failed || take_error(client, NULL, error)));
}
