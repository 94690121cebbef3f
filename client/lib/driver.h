/* The little that libbsk needs of the CUDA driver, which it loads only for device memory. */
#pragma once

#include "proto/protocol.h"

/* A CUDA allocation in this process. */
struct allocation {
    char *base;
    size_t bytes;
    uint64_t id; /* CUDA never gives two allocations the same one */
    int ordinal;
    void *context; /* may be NULL */
};

/* False unless `pointer` is device memory. This never loads the driver. */
bool driver_find(const void *pointer, struct allocation *allocation);

/* The UUID of this thread's CUDA device. Left as it is if there is none. */
void driver_current_device(char uuid[PROTOCOL_UUID_BYTES]);

bool driver_export(const struct allocation *allocation, char uuid[PROTOCOL_UUID_BYTES],
                   uint8_t handle[PROTOCOL_IPC_HANDLE_BYTES], struct error *error);
bool driver_download(const struct allocation *allocation, void *to, const void *from, size_t bytes,
                     struct error *error);

/* In the primary context of the device with this UUID, which is the CUDA runtime's. */
bool driver_allocate(const char *uuid, size_t bytes, struct allocation *allocation,
                     struct error *error);
void driver_free(const struct allocation *allocation);
