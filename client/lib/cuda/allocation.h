/* CUDA allocations in this process: finding them, sharing them, and making shareable ones. */
#pragma once

#include "proto/protocol.h"

struct allocation {
    char *base;
    size_t bytes;
    char
        *reservation; /* if it was mapped with cuMemMap(): the reserved addresses that it lies in */
    size_t reservation_bytes;
    uint64_t id, block_id; /* CUDA never gives two allocations the same pair */
    int ordinal;
    void *context; /* may be NULL */
};

/* False unless `pointer` is device memory. This never loads the driver. */
bool allocation_find(const void *pointer, struct allocation *allocation);

/* False once it has been freed. Its address may be another allocation's by then. */
bool allocation_is_live(const struct allocation *allocation);

/* One in a reservation goes by a descriptor, which the caller closes; any other by its handle. */
struct export {
    char device[UUID_TEXT_BYTES];
    int fd;
    uint8_t handle[PROTOCOL_IPC_HANDLE_BYTES];
};

bool allocation_export(const struct allocation *allocation, struct export *export,
                       struct error *error);

/* `from` lies in the allocation, and `to` on the host or a device. It returns once the copy has
 * ended. */
bool allocation_copy(const struct allocation *allocation, void *to, const void *from, size_t bytes,
                     struct error *error);

/* Waits for the legacy default stream, as a copy from the allocation would. */
bool allocation_await_writes(const struct allocation *allocation, struct error *error);

/* On the device with this UUID. */
bool allocation_create(const char *uuid, size_t bytes, struct allocation *allocation,
                       struct error *error);

/* Waits for the process's own work on the device first, as cudaFree() does. */
void allocation_free(const struct allocation *allocation);
