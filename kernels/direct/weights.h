/* The weights that one connection has mapped, and the daemon's allocations that they lie in. */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "kernels/device/backend.h"
#include "kernels/direct/library.h"
#include "kernels/ops/gemm/variant.h"

#include <pthread.h>
#include <stdatomic.h>

/* Each model handle maps an allocation for itself, so that its weights can be remapped alone. */
struct mapped_allocation {
    struct list link;
    uint64_t id, model;
    struct memory memory;
    size_t weights; /* with the retired ones */
};

struct mapped_weight {
    struct list link; /* among the retired */
    uint64_t handle;
    struct mapped_allocation *allocation;
    struct packed_weight packed;
    struct tuning tuning;
    atomic_int users; /* calls and graphs. It rises from 0 only with the lock held */
};

/* How a backend maps an allocation, read-only. */
struct mapper {
    bool (*map)(int fd, uint64_t bytes, struct memory *memory, struct error *error);
    /* With another of its size. After a failure nothing may be there, but these calls still work.
     */
    bool (*replace)(int fd, struct memory *memory, struct error *error);
    void (*unmap)(const struct memory *memory);
};

struct mapped_weights {
    struct mapper mapper;
    pthread_rwlock_t
        in_place; /* read while jobs are launched, and written by a remap. Taken first */
    pthread_mutex_t lock;
    struct table by_handle;
    struct list allocations;
    struct list retired;    /* closed by the program, and not yet unmapped */
    atomic_bool is_damaged; /* a remap has failed, and could not be undone */
};

void mapped_weights_init(struct mapped_weights *weights, struct mapper mapper);

/* Unmaps them all. None may have a user. */
void mapped_weights_free(struct mapped_weights *weights);

/* Sets its handle, description and tuning. */
bool mapped_weight_read(const struct weight_export *export, struct card card,
                        struct mapped_weight *weight, struct error *error);

bool mapped_weights_add(struct mapped_weights *weights, const struct weight_export *export, int fd,
                        struct card card, struct error *error);

/* NULL if there is none. Otherwise it has one more user. */
struct mapped_weight *mapped_weights_use(struct mapped_weights *weights, uint64_t handle);

/* Takes a user from each weight in the table, and leaves that empty. */
void mapped_weights_put_back(struct table *used);

bool mapped_weights_retire(struct mapped_weights *weights, uint64_t handle);

/* Takes out a retired weight that has no user, for mapped_weights_unmap(). NULL if there is none.
 */
struct mapped_weight *mapped_weights_take_unused(struct mapped_weights *weights);
void mapped_weights_unmap(struct mapped_weights *weights, struct mapped_weight *weight);
