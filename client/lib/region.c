#include "client/lib/region.h"

#include "client/lib/plan_cache.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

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

static void free_memory(const struct region *region) {
    if (region->origin == ALLOCATED_ON_HOST)
        munmap(region->memory.base, region->memory.bytes);
    else if (region->origin == ALLOCATED_ON_DEVICE)
        allocation_free(&region->memory);
}

/* Any failure but a plan's hold means that the daemon has let go of it anyway. */
static bool remove_buffer(bsk_client *client, uint64_t buffer, struct error *error) {
    Wire__Id id = {MESSAGE(id), .id = buffer};
    struct error refusal;
    if (client_call(client, &REQUEST(REMOVE_BUFFER, remove_buffer, &id), &refusal))
        return true;
    if (refusal.code == BSK_IN_USE)
        return fail(error, refusal.code, "%s", refusal.text);
    channel_drain(&client->channel); /* a daemon that is shutting down still runs our jobs */
    return true;
}

bool region_release(bsk_client *client, struct region *region, struct error *error) {
    struct error ignored;
    plan_cache_forget_buffer(client, region->buffer);
    if (!remove_buffer(client, region->buffer, error)) {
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
            remove_buffer(client, region->buffer, &ignored);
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

static bool add_device_buffer(bsk_client *client, struct region *region, struct error *error) {
    const struct allocation *memory = &region->memory;
    struct export export;
    if (!allocation_export(memory, &export, error))
        return false;
    Wire__CudaIpc ipc = {
        MESSAGE(cuda_ipc), protocol_bytes(export.device), {sizeof export.handle, export.handle}};
    Wire__Vmm vmm = {MESSAGE(vmm), protocol_bytes(export.device), (uintptr_t)memory->reservation,
                     memory->reservation_bytes,
                     (uintptr_t)memory->base - (uintptr_t)memory->reservation};
    Wire__AddBuffer add = {MESSAGE(add_buffer), memory->bytes, WIRE__ADD_BUFFER__SOURCE_CUDA_IPC,
                           .cuda_ipc = &ipc};
    if (memory->reservation) {
        add.source_case = WIRE__ADD_BUFFER__SOURCE_VMM;
        add.vmm = &vmm;
    }
    bool ok = client_create(client, &REQUEST(ADD_BUFFER, add_buffer, &add), export.fd,
                            &region->buffer, error);
    if (export.fd >= 0)
        close(export.fd);
    return ok;
}

static bool add_buffer(bsk_client *client, struct region *region, int memfd, struct error *error) {
    Wire__AddBuffer add = {MESSAGE(add_buffer), region->memory.bytes,
                           WIRE__ADD_BUFFER__SOURCE_MEMFD, .memfd = &(Wire__Empty){MESSAGE(empty)}};
    return region->origin == ALLOCATED_ON_HOST
               ? client_create(client, &REQUEST(ADD_BUFFER, add_buffer, &add), memfd,
                               &region->buffer, error)
               : add_device_buffer(client, region, error);
}

bool region_add(bsk_client *client, struct region start, int memfd, struct error *error) {
    struct region *region = malloc(sizeof *region);
    if (!(region ? evict_overlaps(client, &start, error) && add_buffer(client, &start, memfd, error)
                 : fail_no_memory(error))) {
        free_memory(&start);
        free(region);
        return false;
    }
    *region = start;
    if (insert(client, region, error))
        return true;
    region_release(client, region, error);
    return false;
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
