/*
 * The plans behind bsk_dispatch(). Each is found by its jobs as they go on the wire, where memory
 * has the id of its buffer. So memory that was freed never matches, whatever now has its address.
 */
#pragma once

#include "client/lib/plan.h"

struct cached_plan {
    struct list link; /* the least recently used first */
    bsk_plan plan;
    struct table buffers, weights; /* the ids of those that its jobs use, as keys */
    atomic_int users;              /* goes up only with the lock held */
    bool findable;
    uint64_t hash;
    size_t size;
    uint8_t jobs[];
};

void plan_cache_init(struct plan_cache *cache);

/* Leaves the plans themselves alone. */
void plan_cache_free(struct plan_cache *cache);

/*
 * Finds or makes the plan of these jobs, which stays until it is put back. A new plan takes over
 * `buffers` and `weights`, and leaves them empty. The caller holds the miss lock.
 */
struct cached_plan *plan_cache_take(bsk_client *client, Wire__Submit *message,
                                    struct table *buffers, struct table *weights,
                                    struct error *error);

/* The same with no wait: NULL if there is no such plan yet, or if another thread has the cache. */
struct cached_plan *plan_cache_try_take(bsk_client *client, const Wire__Submit *message);

static inline void plan_cache_put_back(struct cached_plan *entry) {
    entry->users--;
}

/* Drops the least recently used plan that no call or graph is using. False if there is none. */
bool plan_cache_evict(bsk_client *client);

/* As plan_create(), but at a quota it evicts cached plans. The new plan is not cached. */
bool plan_create_evicting(bsk_client *client, Wire__Submit *message, enum plan_owner owner,
                          bsk_plan *plan, struct error *error);

/* Adds the id of each buffer that a cached plan uses, as a key. */
bool plan_cache_list_buffers(bsk_client *client, struct table *buffers, struct error *error);

/* Drops the plans that use the buffer, so that it can go. A graph's are dropped too, and then fail.
 */
void plan_cache_forget_buffer(bsk_client *client, uint64_t buffer);

/* Drops the plans that use the weight. A graph keeps its plans, and with them the weight. */
void plan_cache_forget_weight(bsk_client *client, uint64_t handle);

/* Drops the forgotten plans that graphs have let go of since. */
void plan_cache_trim(bsk_client *client);

/* Drops the plans of graphs too. No call may be using one. */
void plan_cache_forget_all(bsk_client *client);
