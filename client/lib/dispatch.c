/*
 * bsk_dispatch(). A hit in the plan cache needs no message. A miss registers memory, makes a plan
 * and binds a doorbell, and where a quota refuses one of those, gives up what earlier calls left.
 */
#include "client/lib/direct.h"
#include "client/lib/encode.h"
#include "client/lib/plan_cache.h"
#include "client/lib/region.h"
#include "client/lib/ring.h"

#define LONGEST_WAIT_FOR_A_DOORBELL_NS (10 * SECOND)

struct dispatch {
    bsk_client *client;
    const bsk_job *const *jobs;
    size_t count;
    const struct stream *stream; /* or NULL */

    struct arena arena;
    Wire__Submit message;
    struct cached_plan *cached;
    struct doorbell_binding *binding; /* bound to that plan, and held */
};

static bool encode(struct dispatch *call, struct resource_ids *used, struct error *error) {
    arena_free(&call->arena);
    call->message = (Wire__Submit){MESSAGE(submit)};
    return encode_jobs(call->client, &call->arena, call->jobs, call->count, &call->message, used,
                       error);
}

static void put_plan_back(struct dispatch *call) {
    if (call->cached)
        plan_cache_put_back(call->cached);
    call->cached = NULL;
}

/* False unless the jobs can run with no wait for the daemon. */
static bool look_up(struct dispatch *call) {
    struct error ignored;
    if (call->client->doorbells->page->failed || !encode(call, NULL, &ignored))
        return false;
    call->cached = plan_cache_try_take(call->client, &call->message);
    if (call->cached)
        call->binding = ring_hold_spare(call->client, call->cached->plan, call->stream);
    if (!call->binding)
        put_plan_back(call);
    return call->binding != NULL;
}

/* ---- A miss ---- */

/* All that earlier calls registered, but for what a graph or another thread is using. */
static bool unregister_idle_memory(bsk_client *client, struct error *error) {
    struct table in_use = {0};
    while (plan_cache_evict(client))
        continue;
    bool ok = plan_cache_list_buffers(client, &in_use, error);
    if (ok)
        region_trim(client, &in_use);
    table_free(&in_use);
    return ok;
}

static bool encode_and_register(struct dispatch *call, struct resource_ids *used,
                                struct error *error) {
    if (encode(call, used, error))
        return true;
    resource_ids_free(used);
    return error->code == BSK_LIMIT && call->count <= call->client->info.max_jobs &&
           unregister_idle_memory(call->client, error) && encode(call, used, error);
}

/* An evicted plan's doorbells are free only once its streams have passed them. */
static bool hold_doorbell(struct dispatch *call, struct doorbell_target target,
                          struct error *error) {
    int64_t deadline = clock_now() + LONGEST_WAIT_FOR_A_DOORBELL_NS;
    for (;;) {
        bool one_will_be_free = doorbell_set_any_planless_is_queued(call->client->doorbells);
        if (ring_hold(call->client, target, call->stream, &call->binding, error))
            return true;
        if (error->code != BSK_LIMIT)
            return false;
        if (plan_cache_evict(call->client))
            continue;
        if (!one_will_be_free || clock_now() > deadline)
            return false;
        clock_sleep(MILLISECOND / 10);
    }
}

/* The user's other connections may hold its whole quota. Only a graph cannot do without a plan. */
static bool hold_plan_if_possible(struct dispatch *call, struct resource_ids *used,
                                  struct error *error) {
    call->cached =
        plan_cache_take(call->client, &call->message, &used->buffers, &used->weights, error);
    if (call->cached && hold_doorbell(call, (struct doorbell_target){call->cached->plan.id}, error))
        return true;
    put_plan_back(call);
    return error->code == BSK_LIMIT && !(call->stream && call->stream->graph);
}

static bool prepare(struct dispatch *call, struct error *error) {
    struct resource_ids used = {0};
    if (!ring_check_served(call->client, error))
        return false;
    pthread_mutex_lock(&call->client->miss_lock);
    bool ok = encode_and_register(call, &used, error) && hold_plan_if_possible(call, &used, error);
    pthread_mutex_unlock(&call->client->miss_lock);
    resource_ids_free(&used);
    return ok;
}

/* ---- The public calls ---- */

static bool run(struct dispatch *call, struct error *error) {
    if (!call->cached && !call->stream)
        return client_call(call->client, &REQUEST(SUBMIT, submit, &call->message), error);
    struct doorbell_target target = call->cached ? (struct doorbell_target){call->cached->plan.id}
                                                 : (struct doorbell_target){.once = &call->message};
    return (call->binding || hold_doorbell(call, target, error)) &&
           ring_held(call->client, target, call->stream, call->binding, error);
}

static bool prepare_and_run(struct dispatch *call, struct error *error) {
    return (look_up(call) || prepare(call, error)) && run(call, error);
}

static bool fail_as_unprepared(struct error *error) {
    return fail(error, BSK_TIMEOUT, "these jobs need bsk_prepare_dispatch() first");
}

static bool run_if_prepared(struct dispatch *call, struct error *error) {
    return look_up(call) ? run(call, error) : fail_as_unprepared(error);
}

static bool prepare_only(struct dispatch *call, struct error *error) {
    bool ok = prepare(call, error);
    if (call->binding)
        call->binding->held = false;
    return ok;
}

/* A direct job does not wait for bsk_reconnect(), which leaves any failure to bsk_check(). */
static bool has_failed_job(bsk_client *client) {
    if (pthread_rwlock_tryrdlock(&client->connection_lock))
        return false;
    bool has_failed = client->doorbells->page->failed;
    client_let_go(&client);
    return has_failed;
}

/* Only a served job's failure needs the daemon, to say what it was. */
static bsk_status dispatch_direct(bsk_client *client, const bsk_job *const *jobs, size_t count,
                                  bsk_stream stream,
                                  bool (*action)(struct dispatch *, struct error *)) {
    bool has_failed = has_failed_job(client);
    if (has_failed && action == run_if_prepared)
        return api_status(fail_as_unprepared(api_error()));
    bsk_status status = has_failed ? bsk_check(client) : BSK_OK;
    return status || action == prepare_only ? status
                                            : bsk_enqueue_direct(client, jobs, count, stream);
}

/* `handle` is NULL for no stream. */
static bsk_status dispatch(bsk_client *client, const bsk_job *const *jobs, size_t count,
                           const bsk_stream *handle,
                           bool (*action)(struct dispatch *, struct error *)) {
    struct error *error = api_error();
    struct stream stream;
    struct dispatch call = {client, jobs, count, handle ? &stream : NULL,
                            .arena.cap = PROTOCOL_DECODED_BYTES};
    if (!client_check(client, error))
        return error->code;
    if (handle && direct_takes(client, jobs, count))
        return dispatch_direct(client, jobs, count, *handle, action);
    HOLD_CONNECTION(client);
    if (!ring_check_alive(client, error) || !direct_check(client, error) ||
        (handle && !stream_open(*handle, client->info.device, &stream, error)))
        return error->code;
    bool ok = action(&call, error);
    put_plan_back(&call);
    arena_free(&call.arena);
    if (handle)
        stream_close(&stream);
    return api_status(ok);
}

bsk_status bsk_dispatch(bsk_client *client, const bsk_job *const *jobs, size_t count,
                        bsk_stream stream) {
    return dispatch(client, jobs, count, &stream, prepare_and_run);
}

bsk_status bsk_dispatch_and_wait(bsk_client *client, const bsk_job *const *jobs, size_t count) {
    return dispatch(client, jobs, count, NULL, prepare_and_run);
}

bsk_status bsk_try_dispatch(bsk_client *client, const bsk_job *const *jobs, size_t count,
                            bsk_stream stream) {
    return dispatch(client, jobs, count, &stream, run_if_prepared);
}

bsk_status bsk_prepare_dispatch(bsk_client *client, const bsk_job *const *jobs, size_t count,
                                bsk_stream stream) {
    return dispatch(client, jobs, count, &stream, prepare_only);
}
