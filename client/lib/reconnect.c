/*
 * bsk_reconnect(). It gives a second connection all that the client holds, under the same ids, and
 * then moves that connection's socket and doorbells into the client. So the program's handles stay
 * valid, and a failure changes nothing.
 */
#include "base/clock.h"
#include "client/lib/connect.h"
#include "client/lib/handles.h"
#include "client/lib/plan.h"
#include "client/lib/plan_cache.h"
#include "client/lib/region.h"

#define PAUSE_NS (20 * MILLISECOND)
#define LONGEST_DRAIN_NS (10 * SECOND)

/* The old doorbells stay for as long as a graph could ring them. */
static void replace_doorbells(bsk_client *client, bsk_client *fresh) {
    struct doorbell_set *old = client->doorbells;
    if (!old->end_is_reported && doorbell_set_may_have_lost_runs(old))
        client->has_lost_jobs = true;
    list_append(&client->old_doorbells, &old->link);
    list_for_each (link, &client->old_doorbells) {
        struct doorbell_set *set = CONTAINER_OF(link, struct doorbell_set, link);
        if (doorbell_set_count_in_graphs(set))
            continue;
        if (doorbell_set_take_graph_rings(set))
            client->has_lost_jobs = true;
        list_remove(link);
        doorbell_set_close(set);
    }
    client->doorbells = fresh->doorbells;
    client->doorbells->rpc = &client->rpc;
    fresh->doorbells = NULL;
    plan_forget_doorbells(client);
}

/* With the connection held for writing. What the daemon refuses is lost, and fails when it is used.
 */
static bool move_over(bsk_client *client, bsk_client *fresh, struct error *error) {
    plan_cache_forget_all(client);
    handles_reopen(client, fresh);
    region_add_all_again(client, fresh);
    plan_create_all_again(client, fresh);
    if (rpc_is_ending(&fresh->rpc))
        return fail(error, BSK_UNAVAILABLE, "the daemon has stopped again");
    doorbell_set_stop(client->doorbells);
    pinned_wait_for_streams(&client->doorbells->pinned);
    if (!rpc_take_socket(&client->rpc, &fresh->rpc, error))
        return false;
    replace_doorbells(client, fresh);
    client->info.instance = fresh->info.instance;
    client->info.mps = fresh->info.mps;
    client->info.keeps_weights = fresh->info.keeps_weights;
    memcpy(client->info.version, fresh->info.version, sizeof client->info.version);
    client->daemon_takes_calls = fresh->daemon_takes_calls;
    client->daemon_has_direct = fresh->daemon_has_direct;
    return true;
}

static bool try_once(bsk_client *client, struct error *error) {
    bsk_client *fresh;
    if (!rpc_is_ending(&client->rpc))
        return true;
    if (!rpc_await_failure(&client->rpc, clock_now() + LONGEST_DRAIN_NS, error))
        return fail(error, BSK_UNAVAILABLE, "the daemon is still shutting down");
    if (!connect_again(client, &fresh, error))
        return false;
    pthread_rwlock_wrlock(&client->connection_lock);
    bool ok = move_over(client, fresh, error);
    pthread_rwlock_unlock(&client->connection_lock);
    bsk_disconnect(fresh);
    return ok;
}

bsk_status bsk_reconnect(bsk_client *client, int timeout_ms) {
    struct error *error = api_error();
    if (!client_check(client, error))
        return error->code;
    for (int64_t deadline = api_deadline(timeout_ms);; clock_sleep(PAUSE_NS)) {
        pthread_mutex_lock(&client->reconnect_lock);
        bool ok = try_once(client, error);
        pthread_mutex_unlock(&client->reconnect_lock);
        if (ok || (error->code != BSK_UNAVAILABLE && error->code != BSK_TIMEOUT) ||
            clock_now() >= deadline)
            return api_status(ok);
    }
}
