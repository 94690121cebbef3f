/* Allocating and registering memory. */
#include "base/memfd.h"
#include "client/lib/plan_cache.h"
#include "client/lib/region.h"

#include <unistd.h>

static bool allocate(bsk_client *client, bsk_memory kind, size_t bytes, void **pointer,
                     struct error *error) {
    struct region region = {.memory.bytes = bytes ? bytes : 1};
    int memfd = -1;
    bool ok;
    if (kind == BSK_MEMORY_HOST) {
        region.origin = ALLOCATED_ON_HOST;
        ok = memfd_allocate(region.memory.bytes, &memfd, &region.memory.base, error);
    } else if (kind != BSK_MEMORY_DEVICE) {
        ok = fail(error, BSK_INVALID, "%d is not a kind of memory", (int)kind);
    } else if (client->info.memory != BSK_MEMORY_DEVICE) {
        ok = fail(error, BSK_UNSUPPORTED, "%s takes host memory only", client->info.device);
    } else {
        region.origin = ALLOCATED_ON_DEVICE;
        ok = allocation_create(client->info.device, region.memory.bytes, &region.memory, error);
    }
    ok = ok && region_add(client, region, memfd, error);
    if (memfd >= 0)
        close(memfd);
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

/* These take the allocation at `*at`, and move `*at` to its end. */

static bool add_registration(bsk_client *client, const char **at, bool nests, struct error *error) {
    struct region region = {.origin = REGISTERED, .registrations = 1, .adopted = !nests};
    pthread_mutex_lock(&client->regions_lock);
    struct region *known = region_find(client, *at);
    bool nested = known && !region_is_stale(known);
    if (nested) {
        known->registrations += nests;
        known->adopted &= !nests;
        region = *known;
    }
    pthread_mutex_unlock(&client->regions_lock);
    if (!nested && !allocation_find(*at, &region.memory))
        return fail(error, BSK_INVALID,
                    "%p is not CUDA device memory; shareable host memory comes from bsk_alloc()",
                    (const void *)*at);
    if (!nested && !region_add(client, region, -1, error))
        return false;
    *at = region.memory.base + region.memory.bytes;
    return true;
}

static bool register_one(bsk_client *client, const char **at, struct error *error) {
    return add_registration(client, at, true, error);
}

static bool unregister_one(bsk_client *client, const char **at, struct error *error) {
    pthread_mutex_lock(&client->regions_lock);
    struct region *region = region_find(client, *at);
    bool registered = region && region->registrations;
    bool last = registered && region->registrations == 1 && region->origin == REGISTERED;
    const char *end = registered ? region->memory.base + region->memory.bytes : NULL;
    if (last)
        table_remove(&client->regions, (uintptr_t)region->memory.base);
    else if (registered)
        region->registrations--;
    pthread_mutex_unlock(&client->regions_lock);
    if (!registered)
        return fail(error, BSK_INVALID, "%p is not registered", (const void *)*at);
    if (last && !region_release(client, region, error))
        return false;
    *at = end;
    return true;
}

typedef bool step(bsk_client *client, const char **at, struct error *error);

/* All of the allocations under these bytes, or none. */
static bsk_status change_range(bsk_client *client, const char *first, size_t bytes, step *change,
                               step *undo) {
    struct error *error = api_error();
    struct error ignored;
    const char *at = first;
    bool ok = client_check(client, error);
    if (!ok)
        return error->code;
    pthread_mutex_lock(&client->register_lock);
    while (ok && (uintptr_t)at - (uintptr_t)first < bytes)
        ok = change(client, &at, error);
    while (!ok && first != at && undo(client, &first, &ignored))
        continue;
    pthread_mutex_unlock(&client->register_lock);
    return api_status(ok);
}

bsk_status bsk_register_range(bsk_client *client, const void *pointer, size_t bytes) {
    return change_range(client, pointer, bytes, register_one, unregister_one);
}

bsk_status bsk_unregister_range(bsk_client *client, const void *pointer, size_t bytes) {
    return change_range(client, pointer, bytes, unregister_one, register_one);
}

bsk_status bsk_register(bsk_client *client, const void *pointer) {
    return bsk_register_range(client, pointer, 1);
}

bsk_status bsk_unregister(bsk_client *client, const void *pointer) {
    return bsk_unregister_range(client, pointer, 1);
}

bool region_adopt(bsk_client *client, struct span span, struct error *error) {
    bool ok = true;
    pthread_mutex_lock(&client->register_lock);
    for (const char *at = span.first; ok && (uintptr_t)at - (uintptr_t)span.first < span.bytes;)
        ok = add_registration(client, &at, false, error);
    pthread_mutex_unlock(&client->register_lock);
    return ok;
}

/* `kept` is NULL to keep all that is not stale. */
static bool is_unwanted(const struct region *region, const struct table *kept) {
    return region_is_stale(region) ||
           (kept && region->adopted && !table_find(kept, region->buffer));
}

/* Takes the first unwanted region after `*address` out of the table. */
static struct region *take_unwanted(bsk_client *client, const struct table *kept,
                                    uint64_t *address) {
    struct region *unwanted = NULL;
    for (bool more = true; more && !unwanted;) { /* other threads get their turns in between */
        pthread_mutex_lock(&client->regions_lock);
        size_t index = table_after(&client->regions, *address);
        more = index < client->regions.count;
        if (more)
            *address = client->regions.entries[index].key;
        if (more && is_unwanted(client->regions.entries[index].value, kept))
            unwanted = table_remove(&client->regions, *address);
        pthread_mutex_unlock(&client->regions_lock);
    }
    return unwanted;
}

/* What one of the program's own plans still uses has to stay. */
static void release_unwanted(bsk_client *client, const struct table *kept) {
    struct error in_use;
    uint64_t address = 0;
    pthread_mutex_lock(&client->register_lock);
    for (struct region *region; (region = take_unwanted(client, kept, &address));)
        region_release(client, region, &in_use);
    pthread_mutex_unlock(&client->register_lock);
}

void region_release_adopted(bsk_client *client, const struct table *kept) {
    release_unwanted(client, kept);
}

bsk_status bsk_trim(bsk_client *client) {
    struct error *error = api_error();
    if (!client_check(client, error))
        return error->code;
    plan_cache_trim(client);
    release_unwanted(client, NULL);
    return BSK_OK;
}
