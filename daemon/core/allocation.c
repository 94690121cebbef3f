#include "daemon/core/allocation.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    WEIGHT_ALIGNMENT = 1024,
    /* The largest shared allocations. A weight is small if it fills at most a quarter of one. */
    CONNECTIONS_BYTES = 4 << 20,
    MODELS_BYTES = 64 << 20,
    LARGE_MODELS_BYTES = 512 << 20, /* or at most half of one of these */
    /* The quota counts weights' bytes. Their allocations may take twice that, and this much more.
     */
    SLACK_BYTES = 512 << 20,
};

/* It has no memory yet. Even on failure, this may set `allocation`, with a reference. */
static bool allocation_new(struct allocation start, struct allocation **allocation,
                           struct error *error) {
    struct allocation *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = start;
    made->references = 1;
    *allocation = made;
    made->device->allocations++;
    made->device->allocated_bytes += made->bytes;
    uint64_t total = made->owner->allocated_bytes += made->bytes;
    uint64_t quota = made->owner->rights[QUOTA_WEIGHT_MEMORY];
    return total / 2 <= quota + SLACK_BYTES / 2 ||
           fail(error, BSK_LIMIT,
                "user %u's weights would be scattered over %" PRIu64
                " bytes of allocations, which is too many for its weight_memory of %" PRIu64
                "; unload some, or load small ones as one model",
                made->owner->uid, total, quota);
}

bool allocation_import(struct allocation start, int fd, struct allocation **allocation,
                       struct error *error) {
    struct backend_device *hardware = start.device->hardware;
    return allocation_new(start, allocation, error) &&
           hardware->backend->import_exported(hardware, fd, start.bytes,
                                              &(*allocation)->release.memory, error);
}

static void allocation_released(struct task *task) {
    struct allocation *allocation = CONTAINER_OF(task, struct allocation, release.task);
    struct device *device = allocation->device;
    device->allocations--;
    device->allocated_bytes -= allocation->bytes;
    allocation->owner->allocated_bytes -= allocation->bytes;
    free(allocation);
    core_end_work(device->core);
}

void allocation_unref(struct allocation *allocation) {
    if (allocation && --allocation->references == 0)
        device_release(allocation->device, &allocation->release, allocation_released);
}

void allocation_count_mapping(struct allocation *allocation, int change) {
    allocation->mappings += change;
    if (allocation->mappings)
        return;
    account_refund(allocation->owner, QUOTA_WEIGHT_MEMORY, allocation->stale_bytes);
    allocation->device->unloaded_bytes -= allocation->stale_bytes;
    allocation->stale_bytes = 0;
}

void allocation_keep_charge(struct allocation *allocation, struct quota_charges *charges) {
    if (!allocation->mappings)
        return;
    allocation->stale_bytes += charges->amounts[QUOTA_WEIGHT_MEMORY];
    allocation->device->unloaded_bytes += charges->amounts[QUOTA_WEIGHT_MEMORY];
    charges->amounts[QUOTA_WEIGHT_MEMORY] = 0;
}

struct precedent placement_as_precedent(struct placement placement, uint64_t bytes) {
    struct allocation *allocation = placement.allocation;
    if (!allocation->lineage)
        allocation->lineage = core_new_id(allocation->device->core);
    return (struct precedent){allocation->lineage, allocation->bytes, placement.offset, bytes};
}

/* ---- Pools ---- */

/* It takes only weights with precedents, so no two places in a lineage overlap. */
struct twin {
    struct allocation *allocation;
    struct table taken; /* a set of offsets */
};

bool allocation_pool_create(struct allocation_pool start, struct allocation_pool **pool,
                            struct error *error) {
    struct allocation_pool *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = start;
    made->references = 1;
    pthread_mutex_init(&made->lock, NULL);
    *pool = made;
    return true;
}

void allocation_pool_unref(struct allocation_pool *pool) {
    if (!pool || --pool->references)
        return;
    for (size_t i = 0; i < COUNT_OF(pool->free); i++)
        allocation_unref(pool->free[i].allocation);
    for (struct twin *twin; (twin = table_pop(&pool->twins));) {
        allocation_unref(twin->allocation);
        table_free(&twin->taken);
        free(twin);
    }
    table_free(&pool->twins);
    free(pool);
}

static uint64_t whole_pages(uint64_t bytes) {
    return (uint64_t)round_up(max64((int64_t)bytes, 1), BACKEND_PAGE_BYTES);
}

static bool allocate(const struct allocation_pool *pool, uint64_t bytes, uint64_t used,
                     struct allocation **allocation, struct error *error) {
    struct backend_device *hardware = pool->device->hardware;
    struct allocation start = {.bytes = bytes, pool->device, pool->owner, pool->trusts_users};
    return allocation_new(start, allocation, error) &&
           hardware->backend->allocate_exported(hardware, bytes, used,
                                                &(*allocation)->release.memory, error);
}

/* ---- With the pool's lock held ---- */

static bool add_twin(struct allocation_pool *pool, struct precedent precedent, struct twin **twin,
                     struct allocation **spare, struct error *error) {
    if (!allocate(pool, precedent.allocation_bytes, 0, spare, error))
        return false;
    struct twin *made = malloc(sizeof *made);
    if (!(made ? table_insert(&pool->twins, precedent.lineage, made, error)
               : fail_no_memory(error))) {
        free(made);
        return false;
    }
    *made = (struct twin){*spare};
    made->allocation->lineage = precedent.lineage;
    *spare = NULL;
    *twin = made;
    return true;
}

/* It leaves `placement` unset if an earlier weight has taken the place. */
static bool place_in_twin(struct allocation_pool *pool, struct precedent precedent,
                          struct placement *placement, struct allocation **spare,
                          struct error *error) {
    struct twin *twin = table_find(&pool->twins, precedent.lineage);
    if (!twin && !add_twin(pool, precedent, &twin, spare, error))
        return false;
    if (table_find(&twin->taken, precedent.offset))
        return true;
    if (!table_add_key(&twin->taken, precedent.offset, error))
        return false;
    *placement = (struct placement){twin->allocation, precedent.offset};
    twin->allocation->references++;
    return true;
}

static uint64_t room_at(const struct placement *place) {
    return place->allocation ? place->allocation->bytes - place->offset : 0;
}

/* The open place with the least room that has this much. NULL if none has. */
static struct placement *tightest_fit(struct allocation_pool *pool, uint64_t bytes) {
    struct placement *best = NULL;
    for (struct placement *place = pool->free;
         place < pool->free + (pool->is_models ? POOL_OPEN_ALLOCATIONS : 1); place++)
        if (room_at(place) >= bytes && (!best || room_at(place) < room_at(best)))
            best = place;
    return best;
}

/*
 * The size of the next shared allocation, or 0 if the weight is too large to share one. They grow
 * with what the pool holds, so that they are few, and the last wastes little.
 */
static uint64_t next_shared_bytes(const struct allocation_pool *pool, int64_t bytes) {
    int64_t placed = (int64_t)pool->placed_bytes;
    int64_t most = pool->is_models ? MODELS_BYTES : CONNECTIONS_BYTES;
    int64_t large = pool->is_models ? min64(placed / 8, LARGE_MODELS_BYTES) : 0;
    if (large > most && bytes <= large / 2)
        return whole_pages((uint64_t)(large - large % bytes));
    return bytes <= most / 4 ? whole_pages((uint64_t)min64(max64(placed / 4, bytes), most)) : 0;
}

/* It leaves `placement` unset if the weight is too large to share an allocation. */
static bool place_in_shared(struct allocation_pool *pool, uint64_t bytes,
                            struct placement *placement, struct allocation **spare,
                            struct error *error) {
    bytes = (uint64_t)round_up(max64((int64_t)bytes, 1), WEIGHT_ALIGNMENT);
    uint64_t next_bytes = next_shared_bytes(pool, (int64_t)bytes);
    if (!next_bytes)
        return true;
    struct placement *place = tightest_fit(pool, bytes);
    if (!place) {
        if (!allocate(pool, next_bytes, 0, spare, error))
            return false;
        place = tightest_fit(pool, 0);
        struct allocation *fullest = place->allocation;
        *place = (struct placement){*spare};
        *spare = fullest;
    }
    *placement = *place;
    place->allocation->references++;
    place->offset += bytes;
    return true;
}

/* ---- Without it ---- */

bool allocation_pool_place(struct allocation_pool *pool, uint64_t bytes, struct precedent precedent,
                           struct placement *placement, struct allocation **spare,
                           struct error *error) {
    bool follows_precedent = precedent.lineage && precedent.bytes == bytes;
    pthread_mutex_lock(&pool->lock);
    bool ok = (!follows_precedent || place_in_twin(pool, precedent, placement, spare, error)) &&
              (placement->allocation || place_in_shared(pool, bytes, placement, spare, error));
    if (ok && (placement->allocation || pool->is_models))
        pool->placed_bytes += bytes;
    pthread_mutex_unlock(&pool->lock);
    return ok && (placement->allocation ||
                  allocate(pool, whole_pages(bytes), bytes, &placement->allocation, error));
}
