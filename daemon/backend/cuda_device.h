/* What the cuda backend's files share. */
#pragma once

#include "daemon/backend/backend.h"

#include <cuda_runtime_api.h>

struct cuda_slot {
    cudaEvent_t ended;
    cudaEvent_t timed_start, timed_end; /* recording these costs more */
};

struct cuda_device {
    struct backend_device base;
    int ordinal;
    cudaStream_t launches, uploads;
    struct gpu *gpu;
    struct cuda_slot slots[BACKEND_SLOTS];
    struct findings *findings; /* one for each slot, in host memory that kernels can write */
};

static inline struct cuda_device *cuda_of(struct backend_device *device) {
    return CONTAINER_OF(device, struct cuda_device, base);
}

/* Makes it the calling thread's device. */
static inline bool cuda_enter(struct backend_device *device, struct error *error) {
    return gpu_check(cudaSetDevice(cuda_of(device)->ordinal), "select the device", error);
}

bool cuda_allocate(struct backend_device *device, uint64_t bytes, struct memory *memory,
                   struct error *error);
bool cuda_upload(struct backend_device *device, char *to, const void *from, size_t bytes,
                 struct error *error);
bool cuda_import_host(struct backend_device *device, int memfd, uint64_t bytes,
                      struct memory *memory, struct error *error);
bool cuda_import_ipc(struct backend_device *device, const void *handle, struct memory *memory,
                     struct error *error);
void cuda_release(struct backend_device *device, const struct memory *memory);

bool cuda_reserve(struct backend_device *device, uint64_t bytes, struct memory *memory,
                  struct error *error);
bool cuda_import_vmm(struct backend_device *device, int fd, char *at, uint64_t bytes,
                     struct memory *memory, struct error *error);
bool cuda_release_vmm(const struct memory *memory, struct error *error); /* either of those */
