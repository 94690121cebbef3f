/*
 * The device memory that weights lie in. A client maps an allocation whole, so each holds weights
 * of one owner, who trusts other users with all of them or with none.
 *
 * A large weight has an allocation of its own. Small ones share those of a pool: their model's, or
 * else their creator's connection's. In a large model most weights count as small. No place is used
 * twice, so a mapping never sees a weight change.
 *
 * A model's next version lies in twins of its allocations, with each layer at the same offset. So a
 * client can map it where the last version was.
 */
#pragma once

#include "daemon/core/core.h"

struct allocation {
    struct release release; /* owns the memory */
    uint64_t bytes;
    struct device *device;
    struct account *owner;
    bool trusts_users;
    atomic_int references;

    /* The event loop's own, once a weight in it is listed. */
    uint64_t lineage;     /* an id that its twins share. 0 until one is planned */
    uint64_t id;          /* 0 until allocation_id() is first asked */
    int mappings;         /* of its weights, by clients */
    uint64_t stale_bytes; /* of weights that have gone, but that those mappings keep in memory */
};

static inline uint64_t allocation_id(struct allocation *allocation) {
    if (!allocation->id)
        allocation->id = core_new_id(allocation->device->core);
    return allocation->id;
}

/*
 * Maps one that an earlier daemon left as `fd`. The caller sets all that describes it in `start`.
 * Even on failure, this may set `allocation`, with a reference.
 */
bool allocation_import(struct allocation start, int fd, struct allocation **allocation,
                       struct error *error);

/* Where a weight lies. */
struct placement {
    struct allocation *allocation; /* with a reference. NULL if there is none yet */
    uint64_t offset;
};

static inline char *placement_address(struct placement placement) {
    return placement.allocation->release.memory.data + placement.offset;
}

/* Where a layer lies in its model's current version. Zeros if there is none. */
struct precedent {
    uint64_t lineage, allocation_bytes, offset, bytes;
};

struct precedent placement_as_precedent(struct placement placement, uint64_t bytes);

enum { POOL_OPEN_ALLOCATIONS = 4 }; /* of a model. A connection has one */

struct allocation_pool {
    struct device *device;
    struct account *owner;
    bool trusts_users, is_models;
    int references;

    pthread_mutex_t lock; /* guards the rest, and is taken only on the thread pool */
    struct placement free[POOL_OPEN_ALLOCATIONS]; /* where the next small weights go */
    struct table twins;                           /* by lineage */
    uint64_t placed_bytes;
};

/* It starts with one reference. The caller sets the first four members of `start`. */
bool allocation_pool_create(struct allocation_pool start, struct allocation_pool **pool,
                            struct error *error);

/* `pool` may be NULL. */
void allocation_pool_unref(struct allocation_pool *pool);

/*
 * On the thread pool: finds room for a weight, which must then write all of its bytes. Even on
 * failure, this may set `placement` and `spare`, whose references the event loop must drop.
 */
bool allocation_pool_place(struct allocation_pool *pool, uint64_t bytes, struct precedent precedent,
                           struct placement *placement, struct allocation **spare,
                           struct error *error);

/* `allocation` may be NULL. */
void allocation_unref(struct allocation *allocation);

/* `change` is 1 as a client maps one of its weights, and -1 as that mapping ends. */
void allocation_count_mapping(struct allocation *allocation, int change);

/* A weight is going. If clients have the allocation mapped, it takes over the weight's charge. */
void allocation_keep_charge(struct allocation *allocation, struct quota_charges *charges);
