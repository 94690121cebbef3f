/* Turns the API's structs into the protocol's messages, which live in an arena. */
#pragma once

#include "client/lib/client.h"

/* A message with no buffer or offset yet. `bytes` is the tensor's extent. */
bool encode_tensor(struct arena *arena, const char *name, const bsk_tensor *tensor,
                   Wire__Tensor **message, uint64_t *bytes, struct error *error);

/* The ids of what some jobs use, as keys. */
struct resource_ids {
    struct table buffers, weights;
};

/* Leaves it empty. */
static inline void resource_ids_free(struct resource_ids *used) {
    table_free(&used->buffers);
    table_free(&used->weights);
}

/* Fills in the jobs of `submit`. Given `used`, it fills that too, and registers memory as
 * needed. */
bool encode_jobs(bsk_client *client, struct arena *arena, const bsk_job *const *jobs, size_t count,
                 Wire__Submit *submit, struct resource_ids *used, struct error *error);
