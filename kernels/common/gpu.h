/* What the kernel families share on one device. */
#pragma once

#include "kernels/kernels.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { GPU_SCRATCH_BYTES = 128 << 20 };

struct gpu {
    cudaStream_t stream;
    int multiprocessors;
    int quads; /* clusters of four whole multiprocessors that fit at once */
    bool hopper, fp8;
    char *scratch;     /* any launch may overwrite it; none may rely on what it holds */
    unsigned *claimed; /* counts the parts that a persistent kernel has claimed; 0 between them */
    struct cublasLtContext *cublas;
};

/* One instantiation of a kernel, whose only parameter is a struct. */
struct kernel {
    const void *function;
    int threads;
    int shared_bytes;
    uint64_t key; /* for gpu_find_kernel(), or 0 */
};

/* Those of one source file. gpu.c lists every set. */
struct kernel_set {
    const struct kernel *kernels;
    size_t count;
    bool needs_hopper;
};

struct grid {
    int64_t blocks;
    int cluster;      /* blocks in each; 0 for no clusters */
    bool overlaps;    /* on Hopper it may start early, so it calls wait_for_last_kernel() */
    int shared_bytes; /* if it takes less than the kernel may */
};

const struct kernel *gpu_find_kernel(uint64_t key);

bool gpu_launch(const struct gpu *gpu, const struct kernel *kernel, struct grid grid,
                const void *parameters, struct error *error);

#ifdef __cplusplus
}

template <class Parameters>
kernel kernel_of(void (*function)(Parameters), int threads, size_t shared_bytes = 0,
                 uint64_t key = 0) noexcept {
    return {reinterpret_cast<const void *>(function), threads, static_cast<int>(shared_bytes), key};
}
#endif
