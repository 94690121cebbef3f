/*
 * The little that libbsk needs of the CUDA driver, which it loads only for device memory or
 * streams. It is declared here from the driver's stable ABI, so that libbsk builds without the CUDA
 * Toolkit.
 */
#pragma once

#include <bsk/bsk.h>

#include "proto/protocol.h"

struct cu_location {
    int type, id;
};

struct cu_allocation_properties {
    int type, handle_types;
    struct cu_location location;
    void *unused;
    uint64_t flags;
};

struct cu_access {
    struct cu_location location;
    int flags;
};

struct cu_memory_operation {
    int operation;
    uint64_t address, value;
    unsigned flags;
    uint64_t padding[2];
};

#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuInit, (unsigned flags))                                                                    \
    X(cuDriverGetVersion, (int *version))                                                          \
    X(cuGetErrorString, (int result, const char **text))                                           \
    X(cuDeviceGetCount, (int *count))                                                              \
    X(cuDeviceGetUuid_v2, (void *uuid, int device))                                                \
    X(cuDevicePrimaryCtxRetain, (void **context, int device))                                      \
    X(cuCtxGetCurrent, (void **context))                                                           \
    X(cuCtxGetDevice, (int *device))                                                               \
    X(cuCtxPushCurrent_v2, (void *context))                                                        \
    X(cuCtxPopCurrent_v2, (void **context))                                                        \
    X(cuCtxSynchronize, (void))                                                                    \
    X(cuThreadExchangeStreamCaptureMode, (int *mode))                                              \
    X(cuPointerGetAttributes, (unsigned count, const int *which, void **values, const void *at))   \
    X(cuIpcGetMemHandle, (void *handle, void *base))                                               \
    X(cuMemGetAddressRange_v2, (char **base, size_t *bytes, const void *at))                       \
    X(cuMemcpy, (void *to, const void *from, size_t bytes))                                        \
    X(cuMemGetAllocationGranularity, (size_t *bytes, const void *properties, int option))          \
    X(cuMemCreate, (uint64_t *handle, size_t bytes, const void *properties, uint64_t flags))       \
    X(cuMemRetainAllocationHandle, (uint64_t *handle, void *at))                                   \
    X(cuMemGetAllocationPropertiesFromHandle, (void *properties, uint64_t handle))                 \
    X(cuMemExportToShareableHandle, (int *fd, uint64_t handle, int type, uint64_t flags))          \
    X(cuMemRelease, (uint64_t handle))                                                             \
    X(cuMemAddressReserve, (char **base, size_t bytes, size_t align, char *hint, uint64_t flags))  \
    X(cuMemAddressFree, (char *base, size_t bytes))                                                \
    X(cuMemMap, (char *at, size_t bytes, size_t offset, uint64_t handle, uint64_t flags))          \
    X(cuMemSetAccess, (char *at, size_t bytes, const struct cu_access *access, size_t count))      \
    X(cuMemUnmap, (char *at, size_t bytes))                                                        \
    X(cuMemHostRegister_v2, (void *memory, size_t bytes, unsigned flags))                          \
    X(cuMemHostGetDevicePointer_v2, (uint64_t *address, void *memory, unsigned flags))             \
    X(cuMemHostUnregister, (void *memory))                                                         \
    X(cuStreamSynchronize, (bsk_stream stream))                                                    \
    X(cuStreamGetId, (bsk_stream stream, uint64_t *id))                                            \
    X(cuStreamGetCaptureInfo_v2,                                                                   \
      (bsk_stream stream, int *status, uint64_t *id, void **graph, void *nodes, size_t *count))    \
    X(cuStreamBatchMemOp_v2,                                                                       \
      (bsk_stream stream, unsigned count, struct cu_memory_operation *list, unsigned flags))       \
    X(cuUserObjectCreate,                                                                          \
      (void **object, void *data, void (*destroy)(void *), unsigned count, unsigned flags))        \
    X(cuUserObjectRelease, (void *object, unsigned count))                                         \
    X(cuGraphRetainUserObject, (void *graph, void *object, unsigned count, unsigned flags))

// NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators.
#define DRIVER_DECLARE(name, parameters) int(*name) parameters;
extern struct driver {
    DRIVER_FUNCTIONS(DRIVER_DECLARE)
} cu;

/* Either makes `cu` usable. The first is true only if the program has loaded the driver. */
bool driver_is_loaded(void);
bool driver_load(struct error *error);

bool driver_check(int result, const char *action, struct error *error);

bool driver_device_uuid(int ordinal, char uuid[UUID_TEXT_BYTES], struct error *error);
bool driver_find_device(const char *uuid, int *ordinal, struct error *error);

/* The UUID of this thread's CUDA device. Left as it is if there is none. */
void driver_current_device(char uuid[UUID_TEXT_BYTES]);

/* Keeps a context current, in relaxed capture mode so that no call invalidates a graph capture. */
struct context_guard {
    void *context;
    int capture_mode;
};

/* With no context, in the device's primary one, which is the CUDA runtime's. */
bool driver_enter(void *context, int ordinal, struct context_guard *guard, struct error *error);
void driver_leave(struct context_guard *guard);
