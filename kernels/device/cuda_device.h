/* What the cuda backend's files share. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/device/backend.h"

#include <cuda_runtime_api.h>

struct cuda_slot {
    cudaEvent_t ended;
    cudaEvent_t timed_start, timed_end; /* recording these costs more */
};

struct cuda_device {
    struct backend_device base;
    int ordinal;
    struct gpu gpu;
    struct gpu_context context; /* of every launch */
    char *scratch;
    char *large_scratch; /* NULL until a launch needs more than GPU_SCRATCH_BYTES */
    cudaStream_t copies; /* for the threads that pack weights */
    struct cuda_slot slots[BACKEND_SLOTS];
    struct kernel_status (*statuses)[MERGED_JOBS]; /* for each slot, in pinned host memory */
};

static inline struct cuda_device *cuda_of(struct backend_device *device) {
    return CONTAINER_OF(device, struct cuda_device, base);
}

/* Makes it the calling thread's device. */
static inline bool cuda_enter(struct backend_device *device, struct error *error) {
    return gpu_check(cudaSetDevice(cuda_of(device)->ordinal), "select the device", error);
}
