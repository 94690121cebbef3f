/*
 * The plans behind bsk_dispatch(). Each is found by its jobs as they go on the wire, where memory
 * has the id of its buffer. So memory that was freed never matches, whatever now has its address.
 */
#pragma once

#include "client/lib/client.h"

void plan_cache_init(struct plan_cache *cache);

/* Leaves the plans themselves alone. */
void plan_cache_free(struct plan_cache *cache);

/* Drops the plans that use it, so that it can go. A graph's are dropped too, and then fail. */
void plan_cache_forget_buffer(bsk_client *client, uint64_t buffer);

/* The same, but a graph keeps its plans, and with them the weight. */
void plan_cache_forget_weight(bsk_client *client, uint64_t handle);

/* Drops those that such graphs have let go of since. */
void plan_cache_trim(bsk_client *client);
