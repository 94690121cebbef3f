#include "client/lib/region.h"

#include "client/lib/buffer.h"
#include "client/lib/plan_cache.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MEMFDS_ALWAYS_KEPT = 32 };

static atomic_int open_memfds; /* of all of the process's clients */

static char *end_of(const struct region *region) {
    return region->memory.base + region->memory.bytes;
}

struct region *region_find(const bsk_client *client, const void *pointer) {
    struct region *region = table_floor(&client->regions, (uintptr_t)pointer);
    return region && (uintptr_t)pointer < (uintptr_t)end_of(region) ? region : NULL;
}

static bool insert(bsk_client *client, struct region *region, struct error *error) {
    pthread_mutex_lock(&client->regions_lock);
    bool ok = table_insert(&client->regions, (uintptr_t)region->memory.base, region, error);
    pthread_mutex_unlock(&client->regions_lock);
    return ok;
}

static void close_memfd(struct region *region) {
    close(region->memfd);
    region->memfd = -1;
    open_memfds--;
}

static void free_memory(struct region *region) {
    if (region->origin == ALLOCATED_ON_HOST && region->memfd >= 0)
        close_memfd(region);
    if (region->origin == ALLOCATED_ON_HOST)
        munmap(region->memory.base, region->memory.bytes);
    else if (region->origin == ALLOCATED_ON_DEVICE)
        allocation_free(&region->memory);
}

bool region_release(bsk_client *client, struct region *region, struct error *error) {
    struct error ignored;
    plan_cache_forget_buffer(client, region->buffer);
    if (!buffer_remove(client, region->buffer, error)) {
        if (!insert(client, region, &ignored))
            free(region); /* the memory then stays until the process ends */
        return false;
    }
    free_memory(region);
    free(region);
    return true;
}

/* Only an IPC handle must be closed before its memory goes. The rest ends with the connection. */
void region_release_all(bsk_client *client) {
    struct error ignored;
    for (struct region *region; (region = table_pop(&client->regions)); free(region)) {
        if (region->origin == REGISTERED && !region->memory.reservation)
            buffer_remove(client, region->buffer, &ignored);
        free_memory(region);
    }
    table_free(&client->regions);
}

/* Live memory overlaps nothing, so a region that it does overlap is stale. */
static bool evict_overlaps(bsk_client *client, const struct region *live, struct error *error) {
    for (;;) {
        pthread_mutex_lock(&client->regions_lock);
        struct region *region = table_floor(&client->regions, (uintptr_t)end_of(live) - 1);
        bool overlaps = region && (uintptr_t)end_of(region) > (uintptr_t)live->memory.base;
        if (overlaps)
            table_remove(&client->regions, (uintptr_t)region->memory.base);
        pthread_mutex_unlock(&client->regions_lock);
        if (!overlaps)
            return true;
        if (!region_release(client, region, error))
            return fail_within(error, "memory at %p was freed while it was registered",
                               (void *)live->memory.base);
    }
}

static bool add_buffer(bsk_client *client, struct region *region, struct error *error) {
    return region->origin == ALLOCATED_ON_HOST
               ? buffer_add_host(client, region->memfd, region->memory.bytes, &region->buffer,
                                 error)
               : buffer_add_device(client, &region->memory, (uintptr_t)region->memory.reservation,
                                   &region->buffer, error);
}

/* Keeping memfds must not leave the program short of descriptors. */
static bool may_keep(int memfd) {
    struct rlimit limit;
    return open_memfds <= MEMFDS_ALWAYS_KEPT ||
           (!getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)memfd < limit.rlim_cur / 4);
}

bool region_add(bsk_client *client, struct region start, struct error *error) {
    struct region *region = malloc(sizeof *region);
    open_memfds += start.origin == ALLOCATED_ON_HOST;
    if (!(region ? evict_overlaps(client, &start, error) && add_buffer(client, &start, error)
                 : fail_no_memory(error))) {
        free_memory(&start);
        free(region);
        return false;
    }
    if (start.origin == ALLOCATED_ON_HOST && !may_keep(start.memfd))
        close_memfd(&start);
    *region = start;
    if (insert(client, region, error))
        return true;
    region_release(client, region, error);
    return false;
}

void region_add_all_again(const bsk_client *client, bsk_client *fresh) {
    struct error refusal;
    for (size_t i = 0; i < client->regions.count; i++) {
        struct region region = *(const struct region *)client->regions.entries[i].value;
        if (region.origin == ALLOCATED_ON_HOST ? region.memfd >= 0 : !region_is_stale(&region))
            add_buffer(fresh, &region, &refusal);
    }
}

static bool copy_region(bsk_client *client, const void *pointer, struct region *copy,
                        struct error *error) {
    pthread_mutex_lock(&client->regions_lock);
    const struct region *found = region_find(client, pointer);
    if (found)
        *copy = *found;
    pthread_mutex_unlock(&client->regions_lock);
    if (!found)
        return fail(error, BSK_INVALID, "%p is in no memory from bsk_alloc() or bsk_register()",
                    pointer);
    return !region_is_stale(copy) ||
           fail(error, BSK_INVALID,
                "the allocation at %p was freed after bsk_register(); register the new one",
                pointer);
}

static bool reservation_goes_on(const struct region *region) {
    const struct allocation *memory = &region->memory;
    return memory->reservation && end_of(region) < memory->reservation + memory->reservation_bytes;
}

bool region_locate(bsk_client *client, struct span span, Wire__Tensor *message,
                   struct table *buffers, struct error *error) {
    struct region region;
    if (!copy_region(client, span.first, &region, error))
        return false;
    message->buffer = region.buffer;
    message->offset = (uintptr_t)span.first - (uintptr_t)region.memory.base;
    while (!buffers || table_add_key(buffers, region.buffer, error)) {
        if (!reservation_goes_on(&region) ||
            (uintptr_t)end_of(&region) - (uintptr_t)span.first >= span.bytes)
            return true;
        if (!copy_region(client, end_of(&region), &region, error))
            return fail_within(error,
                               "it spans several allocations, which bsk_register_range() shares");
    }
    return false;
}

/* ---- Registration ---- */

static bool add_registration(bsk_client *client, const char **at, bool is_explicit,
                             struct error *error) {
    struct region region = {.origin = REGISTERED, .registrations = 1, .implicit = !is_explicit};
    pthread_mutex_lock(&client->regions_lock);
    struct region *known = region_find(client, *at);
    bool nested = known && !region_is_stale(known);
    if (nested) {
        known->registrations += is_explicit;
        known->implicit &= !is_explicit;
        region = *known;
    }
    pthread_mutex_unlock(&client->regions_lock);
    if (!nested && !allocation_find(*at, &region.memory))
        return fail(error, BSK_INVALID,
                    "%p is not CUDA device memory; shareable host memory comes from bsk_alloc()",
                    (const void *)*at);
    if (!nested && !region_add(client, region, error))
        return false;
    *at = end_of(&region);
    return true;
}

bool region_register(bsk_client *client, const char **at, struct error *error) {
    return add_registration(client, at, true, error);
}

bool region_unregister(bsk_client *client, const char **at, struct error *error) {
    pthread_mutex_lock(&client->regions_lock);
    struct region *region = region_find(client, *at);
    bool registered = region && region->registrations;
    bool last = registered && region->registrations == 1 && region->origin == REGISTERED;
    const char *end = registered ? end_of(region) : NULL;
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

bool region_register_implicit(bsk_client *client, struct span span, struct error *error) {
    bool ok = true;
    pthread_mutex_lock(&client->register_lock);
    for (const char *at = span.first; ok && (uintptr_t)at - (uintptr_t)span.first < span.bytes;)
        ok = add_registration(client, &at, false, error);
    pthread_mutex_unlock(&client->register_lock);
    return ok;
}

static bool is_unwanted(const struct region *region, const struct table *kept) {
    return region_is_stale(region) ||
           (kept && region->implicit && !table_find(kept, region->buffer));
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
void region_trim(bsk_client *client, const struct table *kept) {
    struct error in_use;
    uint64_t address = 0;
    pthread_mutex_lock(&client->register_lock);
    for (struct region *region; (region = take_unwanted(client, kept, &address));)
        region_release(client, region, &in_use);
    pthread_mutex_unlock(&client->register_lock);
}
