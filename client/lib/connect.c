/* Opens and closes a connection, with all that it holds. */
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

static bool say_hello(bsk_client *client, const bsk_connect_options *options, struct error *error) {
    char current[UUID_TEXT_BYTES] = "";
    if (!options->device)
        driver_current_device(current);
    Wire__Hello hello = {MESSAGE(hello),
                         .protocol = PROTOCOL_VERSION,
                         .has_device = options->device != NULL,
                         .device = protocol_bytes(options->device),
                         .has_preferred_device = current[0] != '\0',
                         .preferred_device = protocol_bytes(current),
                         .has_name = options->name != NULL,
                         .name = protocol_bytes(options->name),
                         .has_priority = options->priority != BSK_PRIORITY_DEFAULT,
                         .priority = (Wire__Priority)options->priority,
                         .has_share = options->share != 0,
                         .share = options->share};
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
    client->daemon_takes_calls = has_capability(welcome, "calls");
    client->daemon_has_direct = has_capability(welcome, "direct");
    snprintf(client->kernels, sizeof client->kernels, "%s", welcome->device->kernels);
    snprintf(info->version, sizeof info->version, "%s", welcome->version);
    snprintf(info->device, sizeof info->device, "%s", welcome->device->uuid);
    snprintf(info->device_name, sizeof info->device_name, "%s", welcome->device->name);
    bool ok = doorbell_set_open(&client->rpc, response.fds.count ? response.fds.fd[0] : -1,
                                &client->doorbells, error);
    response_free(&response);
    return ok;
}

static bool connect_client(const bsk_connect_options *given, bsk_client **client,
                           struct error *error) {
    bsk_connect_options options = {0};
    struct sockaddr_un address;
    if (!REQUIRE(client, error) ||
        (given && !growable_read(GROWABLE(bsk_connect_options, share), given, given->size, &options,
                                 error)) ||
        !read_priority(&options.priority, error) ||
        !protocol_address(options.socket, &address, error))
        return false;
    bsk_client *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (bsk_client){.register_lock = PTHREAD_MUTEX_INITIALIZER,
                         .regions_lock = PTHREAD_MUTEX_INITIALIZER,
                         .miss_lock = PTHREAD_MUTEX_INITIALIZER,
                         .direct_lock = PTHREAD_MUTEX_INITIALIZER};
    plan_cache_init(&made->cache);
    if (!rpc_open(&made->rpc, &address, error)) {
        free(made);
        return false;
    }
    if (!say_hello(made, &options, error)) {
        bsk_disconnect(made);
        return false;
    }
    *client = made;
    return true;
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
        doorbell_set_close(client->doorbells);
    }
    rpc_close(&client->rpc);
    free(client);
}

bsk_status bsk_get_info(bsk_client *client, bsk_info *info) {
    struct error *error = api_error();
    if (!client_check(client, error) || !REQUIRE(info, error))
        return error->code;
    bsk_info ours = client->info;
    ours.graph_nodes = doorbell_set_count_in_graphs(client->doorbells);
    return api_status(growable_write(GROWABLE(bsk_info, max_jobs), &ours, info, error));
}
