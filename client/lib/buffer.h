/* The requests that share some of this process's memory with the daemon, as a buffer. */
#pragma once

#include "client/lib/client.h"
#include "client/lib/cuda/allocation.h"

/* `*buffer` is 0, or the id that it had before the client reconnected. */
bool buffer_add_host(bsk_client *client, int memfd, size_t bytes, uint64_t *buffer,
                     struct error *error);

/* Memory from cuMemMap() joins the other buffers that have the same number as their `reservation`.
 */
bool buffer_add_device(bsk_client *client, const struct allocation *memory, uint64_t reservation,
                       uint64_t *buffer, struct error *error);

/* Waits for the buffer's jobs. Fails only if a plan still uses the buffer. */
bool buffer_remove(bsk_client *client, uint64_t buffer, struct error *error);
