/* The public calls that allocate and register memory. */
#include "base/memfd.h"
#include "client/lib/direct.h"
#include "client/lib/plan_cache.h"
#include "client/lib/region.h"

static bool allocate(bsk_client *client, bsk_memory kind, size_t bytes, void **pointer,
                     struct error *error) {
    HOLD_CONNECTION(client);
    struct region region = {.memory.bytes = bytes ? bytes : 1};
    bool ok;
    if (kind == BSK_MEMORY_HOST) {
        region.origin = ALLOCATED_ON_HOST;
        ok = memfd_allocate(region.memory.bytes, &region.memfd, &region.memory.base, error);
    } else if (kind != BSK_MEMORY_DEVICE) {
        ok = fail(error, BSK_INVALID, "%d is not a kind of memory", (int)kind);
    } else if (client->info.memory != BSK_MEMORY_DEVICE) {
        ok = fail(error, BSK_UNSUPPORTED, "%s takes host memory only", client->info.device);
    } else {
        region.origin = ALLOCATED_ON_DEVICE;
        ok = allocation_create(client->info.device, region.memory.bytes, &region.memory, error);
    }
    ok = ok && region_add(client, region, error);
    if (ok)
        *pointer = region.memory.base;
    return ok;
}

bsk_status bsk_alloc(bsk_client *client, bsk_memory kind, size_t bytes, void **pointer) {
    struct error *error = api_error();
    return api_status(client_check(client, error) && REQUIRE(pointer, error) &&
                      allocate(client, kind, bytes, pointer, error));
}

static bool deallocate(bsk_client *client, void *pointer, struct error *error) {
    HOLD_CONNECTION(client);
    pthread_mutex_lock(&client->regions_lock);
    struct region *region = table_find(&client->regions, (uintptr_t)pointer);
    bool ours = region && region->origin != REGISTERED;
    if (ours)
        table_remove(&client->regions, (uintptr_t)pointer);
    pthread_mutex_unlock(&client->regions_lock);
    if (!ours)
        return fail(error, BSK_INVALID, "%p did not come from this client's bsk_alloc()", pointer);
    return region_release(client, region, error);
}

bsk_status bsk_free(bsk_client *client, void *pointer) {
    struct error *error = api_error();
    return api_status(client_check(client, error) &&
                      (!pointer || deallocate(client, pointer, error)));
}

typedef bool allocation_action(bsk_client *client, const char **at, struct error *error);

/* All of the allocations under these bytes, or none. */
static bsk_status change_range(bsk_client *client, const char *first, size_t bytes,
                               allocation_action *change, allocation_action *undo) {
    struct error *error = api_error();
    struct error ignored;
    const char *at = first;
    bool ok = client_check(client, error);
    if (!ok)
        return error->code;
    HOLD_CONNECTION(client);
    pthread_mutex_lock(&client->register_lock);
    while (ok && (uintptr_t)at - (uintptr_t)first < bytes)
        ok = change(client, &at, error);
    while (!ok && first != at && undo(client, &first, &ignored))
        continue;
    pthread_mutex_unlock(&client->register_lock);
    return api_status(ok);
}

bsk_status bsk_register_range(bsk_client *client, const void *pointer, size_t bytes) {
    return change_range(client, pointer, bytes, region_register, region_unregister);
}

bsk_status bsk_unregister_range(bsk_client *client, const void *pointer, size_t bytes) {
    return change_range(client, pointer, bytes, region_unregister, region_register);
}

bsk_status bsk_register(bsk_client *client, const void *pointer) {
    return bsk_register_range(client, pointer, 1);
}

bsk_status bsk_unregister(bsk_client *client, const void *pointer) {
    return bsk_unregister_range(client, pointer, 1);
}

bsk_status bsk_trim(bsk_client *client) {
    struct error *error = api_error();
    if (!client_check(client, error))
        return error->code;
    HOLD_CONNECTION(client);
    plan_cache_trim(client);
    region_trim(client, NULL);
    direct_trim(client);
    return BSK_OK;
}
