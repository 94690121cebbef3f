#include "client/lib/memory.h"

#include "client/lib/driver.h"
#include "client/lib/memfd.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum origin { ALLOCATED_ON_HOST, ALLOCATED_ON_DEVICE, REGISTERED };

struct region {
    struct allocation memory; /* on the host: only its base and bytes */
    enum origin origin;
    uint64_t buffer;
    size_t registrations;
};

/* With the regions locked. */
static struct region *find_region(const bsk_client *client, const void *pointer) {
    struct region *region = table_floor(&client->regions, (uintptr_t)pointer);
    bool inside =
        region && (uintptr_t)pointer - (uintptr_t)region->memory.base < region->memory.bytes;
    return inside ? region : NULL;
}

/* True if the program freed it without telling us. The address may be another allocation's now. */
static bool is_stale(const struct region *region) {
    struct allocation now;
    return region->origin == REGISTERED &&
           !(driver_find(region->memory.base, &now) && now.id == region->memory.id);
}

static void free_memory(const struct region *region) {
    if (region->origin == ALLOCATED_ON_HOST)
        munmap(region->memory.base, region->memory.bytes);
    else if (region->origin == ALLOCATED_ON_DEVICE)
        driver_free(&region->memory);
}

/* This waits for the jobs that use it. It fails only if the daemon has let go of it anyway. */
static void remove_buffer(bsk_client *client, uint64_t buffer) {
    Wire__Id id = {MESSAGE(id), .id = buffer};
    struct error ignored;
    if (!client_call(client, &REQUEST(REMOVE_BUFFER, remove_buffer, &id), &ignored))
        channel_drain(&client->channel); /* a daemon that is shutting down still runs our jobs */
}

/* It must be out of the table. */
static void release_region(bsk_client *client, struct region *region) {
    remove_buffer(client, region->buffer);
    free_memory(region);
    free(region);
}

/* Live memory overlaps nothing, so a region that it does overlap is stale. */
static void evict_overlaps(bsk_client *client, const struct allocation *memory) {
    for (;;) {
        pthread_mutex_lock(&client->regions_lock);
        struct region *region =
            table_floor(&client->regions, (uintptr_t)memory->base + memory->bytes - 1);
        bool overlaps = region && (uintptr_t)region->memory.base + region->memory.bytes >
                                      (uintptr_t)memory->base;
        if (overlaps)
            table_remove(&client->regions, (uintptr_t)region->memory.base);
        pthread_mutex_unlock(&client->regions_lock);
        if (!overlaps)
            return;
        remove_buffer(client, region->buffer);
        free(region);
    }
}

/* `memfd` is for host memory only. */
static bool add_buffer(bsk_client *client, struct region *region, int memfd, struct error *error) {
    char uuid[PROTOCOL_UUID_BYTES];
    uint8_t handle[PROTOCOL_IPC_HANDLE_BYTES];
    Wire__Empty empty = {MESSAGE(empty)};
    Wire__CudaIpc ipc = {MESSAGE(cuda_ipc), .handle = {sizeof handle, handle}};
    Wire__AddBuffer add = {MESSAGE(add_buffer), .bytes = region->memory.bytes,
                           .source_case = WIRE__ADD_BUFFER__SOURCE_MEMFD, .memfd = &empty};
    if (region->origin != ALLOCATED_ON_HOST) {
        if (!driver_export(&region->memory, uuid, handle, error))
            return false;
        ipc.device = protocol_bytes(uuid);
        add.source_case = WIRE__ADD_BUFFER__SOURCE_CUDA_IPC;
        add.cuda_ipc = &ipc;
    }
    return client_create(client, &REQUEST(ADD_BUFFER, add_buffer, &add), memfd, &region->buffer,
                         error);
}

/* If it fails, memory that libbsk allocated is freed. */
static bool add_region(bsk_client *client, struct region start, int memfd, struct error *error) {
    evict_overlaps(client, &start.memory);
    struct region *region = malloc(sizeof *region);
    if (!(region ? add_buffer(client, &start, memfd, error) : fail_no_memory(error))) {
        free_memory(&start);
        free(region);
        return false;
    }
    *region = start;
    pthread_mutex_lock(&client->regions_lock);
    bool ok = table_insert(&client->regions, (uintptr_t)start.memory.base, region, error);
    pthread_mutex_unlock(&client->regions_lock);
    if (!ok)
        release_region(client, region);
    return ok;
}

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
        ok = driver_allocate(client->info.device, region.memory.bytes, &region.memory, error);
    }
    ok = ok && add_region(client, region, memfd, error);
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
    release_region(client, region);
    return true;
}

bsk_status bsk_free(bsk_client *client, void *pointer) {
    struct error *error = api_error();
    return api_status(client_check(client, error) &&
                      (!pointer || deallocate(client, pointer, error)));
}

static bool register_once(bsk_client *client, const void *pointer, struct error *error) {
    pthread_mutex_lock(&client->regions_lock);
    struct region *known = find_region(client, pointer);
    bool nested = known && !is_stale(known);
    if (nested)
        known->registrations++;
    pthread_mutex_unlock(&client->regions_lock);
    if (nested)
        return true;
    struct region region = {.origin = REGISTERED, .registrations = 1};
    if (!driver_find(pointer, &region.memory))
        return fail(error, BSK_INVALID,
                    "%p is not CUDA device memory; shareable host memory comes from bsk_alloc()",
                    pointer);
    return add_region(client, region, -1, error);
}

bsk_status bsk_register(bsk_client *client, const void *pointer) {
    struct error *error = api_error();
    if (!client_check(client, error))
        return error->code;
    pthread_mutex_lock(&client->register_lock);
    bool ok = register_once(client, pointer, error);
    pthread_mutex_unlock(&client->register_lock);
    return api_status(ok);
}

static bool unregister(bsk_client *client, const void *pointer, struct error *error) {
    pthread_mutex_lock(&client->regions_lock);
    struct region *region = find_region(client, pointer);
    bool registered = region && region->registrations;
    bool last = registered && --region->registrations == 0 && region->origin == REGISTERED;
    if (last)
        table_remove(&client->regions, (uintptr_t)region->memory.base);
    pthread_mutex_unlock(&client->regions_lock);
    if (last)
        release_region(client, region);
    return registered || fail(error, BSK_INVALID, "%p is not registered", pointer);
}

bsk_status bsk_unregister(bsk_client *client, const void *pointer) {
    struct error *error = api_error();
    return api_status(client_check(client, error) && unregister(client, pointer, error));
}

bool memory_locate(bsk_client *client, const void *pointer, uint64_t *buffer, uint64_t *offset,
                   struct error *error) {
    pthread_mutex_lock(&client->regions_lock);
    const struct region *found = find_region(client, pointer);
    struct region region = found ? *found : (struct region){0};
    pthread_mutex_unlock(&client->regions_lock);
    if (!found)
        return fail(error, BSK_INVALID, "%p is in no memory from bsk_alloc() or bsk_register()",
                    pointer);
    if (is_stale(&region))
        return fail(error, BSK_INVALID,
                    "the allocation at %p was freed after bsk_register(); register the new one",
                    pointer);
    *buffer = region.buffer;
    *offset = (uintptr_t)pointer - (uintptr_t)region.memory.base;
    return true;
}

void memory_release_all(bsk_client *client) {
    for (struct region *region; (region = table_pop(&client->regions));)
        release_region(client, region);
    table_free(&client->regions);
}
