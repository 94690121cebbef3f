/* A card, a stream on it, and the launch of one kernel. */
#pragma once

#include "base/error.h"
#include "base/macros.h"
#include "kernels/common/card.h"

#include <cuda_runtime_api.h>

BEGIN_C_LINKAGE

/* What is known and loaded once for a card. Any number of contexts may share it. */
struct gpu {
    int multiprocessors;
    int clusters_of_four; /* how many clusters of four persistent blocks can run at once */
    bool hopper, fp8;
    struct cublasLtContext *cublas;
};

static inline struct card gpu_card(const struct gpu *gpu) {
    struct card card = {gpu->hopper, gpu->fp8, gpu->multiprocessors};
    return card;
}

enum {
    GPU_SCRATCH_BYTES = 128 << 20,      /* the most that a launch asks for, except on experts */
    GPU_MOST_SCRATCH_BYTES = 512 << 20, /* and on experts */
    GPU_COUNTER_BYTES = 256,
};

/* Where launches go. The stream and the device memory are the caller's, and for no other context.
 */
struct gpu_context {
    const struct gpu *gpu;
    cudaStream_t stream;
    unsigned *counters; /* GPU_COUNTER_BYTES of zeros, which each launch leaves as zeros */

    /*
     * Gives memory that is aligned to 256 bytes, for the kernels launched until the next call. It
     * may be the same memory each time, and it may hold anything.
     */
    bool (*scratch)(const struct gpu_context *context, size_t bytes, char **memory,
                    struct error *error);
};

/* One instantiation of a kernel, whose only parameter is a struct. */
struct kernel {
    const void *function;
    int threads;
    int shared_bytes;
    uint64_t key; /* tells apart the kernels for one format; or 0 */
};

/* The kernels of one source file. Each operation's struct op lists its sets. */
struct kernel_set {
    const struct kernel *kernels;
    size_t count;
    bool needs_hopper;
};

struct grid {
    int64_t blocks;
    int cluster;      /* blocks in each cluster; 0 for no clusters */
    bool overlaps;    /* on Hopper it may start early, so it must wait_for_previous_kernel() */
    int shared_bytes; /* if not 0, replaces the kernel's own, which is the maximum */
};

/* Turns a cudaError_t into an error: BSK_DEVICE_LOST if the context has not survived it. */
bool gpu_check(unsigned status, const char *action, struct error *error);

/* Fails past GPU_MOST_SCRATCH_BYTES. */
bool gpu_check_scratch(size_t bytes, struct error *error);

/* A function of the driver's API, or NULL. Nothing links against the driver. */
void *gpu_driver_function(const char *name);

bool gpu_launch(const struct gpu_context *context, const struct kernel *kernel, struct grid grid,
                const void *parameters, struct error *error);

END_C_LINKAGE

#ifdef __cplusplus
template <class Parameters>
kernel kernel_of(void (*function)(Parameters), int threads, size_t shared_bytes = 0,
                 uint64_t key = 0) noexcept {
    return {reinterpret_cast<const void *>(function), threads, static_cast<int>(shared_bytes), key};
}
#endif
