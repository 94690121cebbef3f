/* What the cuda backend's files share. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/device/cuda_graphs.h"

#include <cudaTypedefs.h>
#include <pthread.h>
#include <stdatomic.h>

struct cuda_slot {
    cudaEvent_t timed_start, timed_end;
};

/* What the GPU writes for a slot, in pinned host memory. */
struct cuda_report {
    alignas(64) _Atomic uint32_t has_ended; /* the host sees this sooner than it would an event */
    struct kernel_status statuses[SEGMENT_MOST_JOBS * MERGED_JOBS];
};

struct cuda_device {
    struct backend_device base;
    int ordinal;
    struct gpu gpu;
    struct gpu_context context; /* of every launch */
    char *scratch;
    char *large_scratch;          /* NULL until a launch needs more than GPU_SCRATCH_BYTES */
    cudaStream_t copies;          /* for the threads that pack weights */
    unsigned long long *checksum; /* in device memory, for whoever has the lock */
    pthread_mutex_t checksum_lock;
    struct cuda_slot slots[BACKEND_SLOTS];
    struct graph_cache graphs;
    int32_t *flags;              /* in device memory */
    struct cuda_report *reports; /* one for each slot */
    PFN_cuStreamWriteValue32_v11070 write_value;
    unsigned polls;
};

static inline struct cuda_device *cuda_of(struct backend_device *device) {
    return CONTAINER_OF(device, struct cuda_device, base);
}

/* Makes it the calling thread's device. */
static inline bool cuda_enter(struct backend_device *device, struct error *error) {
    return gpu_check(cudaSetDevice(cuda_of(device)->ordinal), "select the device", error);
}
