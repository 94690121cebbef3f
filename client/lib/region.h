/* The regions of this process's memory that the daemon knows as buffers. Each is one allocation. */
#pragma once

#include "client/lib/client.h"
#include "client/lib/cuda/allocation.h"

enum origin { ALLOCATED_ON_HOST, ALLOCATED_ON_DEVICE, REGISTERED };

struct region {
    struct allocation memory; /* on the host: only its base and bytes */
    enum origin origin;
    uint64_t buffer;
    int memfd; /* of host memory, for bsk_reconnect(); or -1 */
    size_t registrations;
    bool implicit; /* registered by bsk_dispatch(), and not by the program */
};

/* With the regions locked. */
struct region *region_find(const bsk_client *client, const void *pointer);

/* True if the program freed it without telling us. The address may be another allocation's now. */
static inline bool region_is_stale(const struct region *region) {
    return region->origin == REGISTERED && !allocation_is_live(&region->memory);
}

/* It takes the memfd of host memory. If this fails, memory that libbsk allocated is freed. */
bool region_add(bsk_client *client, struct region start, struct error *error);

/* For bsk_reconnect(): gives `fresh` the client's buffers, with the ids that they had. */
void region_add_all_again(const bsk_client *client, bsk_client *fresh);

/* Waits for the region's jobs. It must be out of the table, and goes back in if a plan uses it. */
bool region_release(bsk_client *client, struct region *region, struct error *error);

/* Once the client has no plan and no job. */
void region_release_all(bsk_client *client);

struct span {
    const char *first;
    uint64_t bytes;
};

/*
 * Sets the message's buffer and offset to where `span` starts. Unless `buffers` is NULL, it gets
 * the id of each buffer that `span` lies in.
 */
bool region_locate(bsk_client *client, struct span span, Wire__Tensor *message,
                   struct table *buffers, struct error *error);

/*
 * With the register lock held. Each takes the allocation at `*at`, and moves `*at` to its end.
 * Registrations nest.
 */
bool region_register(bsk_client *client, const char **at, struct error *error);
bool region_unregister(bsk_client *client, const char **at, struct error *error);

/* Registers, as implicit regions, the allocations under `span` that are not registered yet. */
bool region_register_implicit(bsk_client *client, struct span span, struct error *error);

/*
 * Releases the stale regions, and waits for their jobs. Unless `kept` is NULL, it also releases the
 * implicit regions whose buffers are not among its keys.
 */
void region_trim(bsk_client *client, const struct table *kept);
