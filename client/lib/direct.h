/* Direct mode: loads the kernels' library, and gives it jobs. mapping.c gives it weights. */
#pragma once

#include "client/lib/client.h"
#include "client/lib/cuda/driver.h"
#include "kernels/direct/library.h"

struct direct {
    const struct direct_library *library;
    struct direct_device *device;
    void *context; /* the GPU's primary one, or NULL for a cpu device */
    pid_t process;
    struct direct *next; /* among the orphans */
};

/* Sets `client->direct`, unless that is done. */
bool direct_start(bsk_client *client, struct error *error);

/* These go around each call into the library that may use the GPU. */
bool direct_enter(const struct direct *direct, struct context_guard *guard, struct error *error);
void direct_leave(const struct direct *direct, struct context_guard *guard);

/* True if the jobs name some weight, and only mapped ones. */
bool direct_takes(bsk_client *client, const bsk_job *const *jobs, size_t count);

/* Fails if a direct job on a stream has failed since the last call. */
bool direct_check(bsk_client *client, struct error *error);

/* If the weight is mapped: leaves its handle for direct_trim() to close, and returns true. */
bool direct_retire(bsk_client *client, bsk_weight weight);

/* Unmaps and closes the retired weights that no graph needs. */
void direct_trim(bsk_client *client);

/* What a graph still needs stays, until some connection's direct_trim() finds that it has gone. */
void direct_close(bsk_client *client);
