/* Opens and closes a connection, with all that it holds. */
#include "client/lib/connect.h"

#include "base/clock.h"
#include "client/lib/direct.h"
#include "client/lib/plan.h"
#include "client/lib/plan_cache.h"
#include "client/lib/region.h"

#include <stdio.h>
#include <stdlib.h>

#define HELLO_NS (10 * SECOND)

static bool read_priority(bsk_priority *priority, struct error *error) {
    const char *name = getenv("BSK_PRIORITY");
    return *priority != BSK_PRIORITY_DEFAULT || !name || !*name ||
           protocol_priority_named(name, priority) ||
           fail(error, BSK_INVALID, "BSK_PRIORITY is low, normal or high, not \"%.64s\"", name);
}

static bool has_capability(const Wire__Welcome *welcome, const char *name) {
    for (size_t i = 0; i < welcome->n_capabilities; i++)
        if (!strcmp(welcome->capabilities[i], name))
            return true;
    return false;
}

static bool say_hello(bsk_client *client, const char *device, bool reconnects,
                      struct error *error) {
    const struct greeting *options = &client->greeting;
    char current[UUID_TEXT_BYTES] = "";
    if (!device)
        driver_current_device(current);
    Wire__Hello hello = {MESSAGE(hello),
                         .protocol = PROTOCOL_VERSION,
                         .has_device = device != NULL,
                         .device = protocol_bytes(device),
                         .has_preferred_device = current[0] != '\0',
                         .preferred_device = protocol_bytes(current),
                         .has_name = options->name != NULL,
                         .name = protocol_bytes(options->name),
                         .has_priority = options->priority != BSK_PRIORITY_DEFAULT,
                         .priority = (Wire__Priority)options->priority,
                         .has_share = options->share != 0,
                         .share = options->share,
                         .has_reconnects = reconnects,
                         .reconnects = true};
    struct response response;
    if (!rpc_call(&client->rpc, &REQUEST(HELLO, hello, &hello), -1, WIRE__REPLY__BODY_WELCOME,
                  clock_now() + HELLO_NS, &response, error))
        return false;
    const Wire__Welcome *welcome = response.reply->welcome;
    bsk_info *info = &client->info;
    info->instance = welcome->instance;
    info->memory = strcmp(welcome->device->backend, "cuda") ? BSK_MEMORY_HOST : BSK_MEMORY_DEVICE;
    info->max_jobs = (uint32_t)min64(welcome->max_jobs, PROTOCOL_MAX_JOBS);
    info->priority = options->priority;
    info->mps = welcome->device->mps != 0;
    info->keeps_weights = has_capability(welcome, "keeps_weights");
    client->daemon_takes_calls = has_capability(welcome, "calls");
    client->daemon_has_direct = has_capability(welcome, "direct");
    client->daemon_has_sources = has_capability(welcome, "sources");
    snprintf(client->kernels, sizeof client->kernels, "%s", welcome->device->kernels);
    snprintf(info->version, sizeof info->version, "%s", welcome->version);
    snprintf(info->device, sizeof info->device, "%s", welcome->device->uuid);
    snprintf(info->device_name, sizeof info->device_name, "%s", welcome->device->name);
    bool ok = doorbell_set_open(&client->rpc, response.fds.count ? response.fds.fd[0] : -1,
                                &client->doorbells, error);
    response_free(&response);
    return ok;
}

/* It copies the name. `device` may be NULL. */
static bool open_client(struct greeting greeting, const char *device, bool reconnects,
                        bsk_client **client, struct error *error) {
    size_t name_bytes = greeting.name ? strlen(greeting.name) + 1 : 0;
    bsk_client *made = malloc(sizeof *made + name_bytes);
    if (!made)
        return fail_no_memory(error);
    *made = (bsk_client){greeting,
                         .reconnect_lock = PTHREAD_MUTEX_INITIALIZER,
                         .connection_lock = PTHREAD_RWLOCK_INITIALIZER,
                         .register_lock = PTHREAD_MUTEX_INITIALIZER,
                         .regions_lock = PTHREAD_MUTEX_INITIALIZER,
                         .handles_lock = PTHREAD_MUTEX_INITIALIZER,
                         .miss_lock = PTHREAD_MUTEX_INITIALIZER,
                         .direct_lock = PTHREAD_MUTEX_INITIALIZER};
    if (greeting.name)
        made->greeting.name = memcpy(made + 1, greeting.name, name_bytes);
    list_init(&made->old_doorbells);
    plan_cache_init(&made->cache);
    if (!rpc_open(&made->rpc, &greeting.address, error)) {
        free(made);
        return false;
    }
    if (!say_hello(made, device, reconnects, error)) {
        bsk_disconnect(made);
        return false;
    }
    *client = made;
    return true;
}

bool connect_again(const bsk_client *client, bsk_client **fresh, struct error *error) {
    return open_client(client->greeting, client->info.device, true, fresh, error);
}

static bool connect_client(const bsk_connect_options *given, bsk_client **client,
                           struct error *error) {
    bsk_connect_options options = {0};
    struct sockaddr_un address;
    return REQUIRE(client, error) &&
           (!given || growable_read(GROWABLE(bsk_connect_options, share), given, given->size,
                                    &options, error)) &&
           read_priority(&options.priority, error) &&
           protocol_address(options.socket, &address, error) &&
           open_client((struct greeting){address, options.name, options.priority, options.share},
                       options.device, false, client, error);
}

bsk_status bsk_connect(const bsk_connect_options *options, bsk_client **client) {
    return api_status(connect_client(options, client, api_error()));
}

void bsk_disconnect(bsk_client *client) {
    struct error ignored;
    if (!client_check(client, &ignored))
        return;              /* a forked child cannot safely take its parent's state apart */
    if (client->doorbells) { /* it has been welcomed */
        direct_close(client);
        plan_cache_free(&client->cache);
        plan_destroy_all(client);
        rpc_drain(&client->rpc);
        region_release_all(client);
        doorbell_set_stop(client->doorbells);
        doorbell_set_close(client->doorbells);
    }
    for (struct list *link; (link = list_pop(&client->old_doorbells));)
        doorbell_set_close(CONTAINER_OF(link, struct doorbell_set, link));
    table_free_with_values(&client->handles);
    rpc_close(&client->rpc);
    free(client);
}

bsk_status bsk_get_info(bsk_client *client, bsk_info *info) {
    struct error *error = api_error();
    if (!client_check(client, error) || !REQUIRE(info, error))
        return error->code;
    HOLD_CONNECTION(client);
    bsk_info ours = client->info;
    ours.graph_nodes = doorbell_set_count_in_graphs(client->doorbells);
    list_for_each (link, &client->old_doorbells)
        ours.graph_nodes +=
            doorbell_set_count_in_graphs(CONTAINER_OF(link, struct doorbell_set, link));
    return api_status(growable_write(GROWABLE(bsk_info, max_jobs), &ours, info, error));
}
