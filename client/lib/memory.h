/* The regions of this process's memory that the daemon knows as buffers. */
#pragma once

#include "client/lib/client.h"

/* Finds the buffer that `pointer` lies in, and where. */
bool memory_locate(bsk_client *client, const void *pointer, uint64_t *buffer, uint64_t *offset,
                   struct error *error);

void memory_release_all(bsk_client *client);
