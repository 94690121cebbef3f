#include "kernels/common/gpu.h"

#include "kernels/dense/cublas.h"
#include "kernels/dense/passes.h"
#include "kernels/formats/quantise.h"
#include "kernels/mla/launch.h"
#include "kernels/packed/launch.h"
#include "kernels/rowwise/launch.h"

#include <stdlib.h>

static const struct kernel_set *const kernel_sets[] = {
    &coarse_kernels,       &fine_kernels,       &sparse24_kernels,    &quantised_kernels,
    &quantise_kernels,     &rowwise_kernels,    &stream_sm90_kernels, &stream_sm80_kernels,
    &stream_merge_kernels, &dense_pass_kernels, &mla_append_kernels,  &mla_split_kernels,
    &mla_wide_kernels,     &mla_sm90_kernels,   &mla_sm80_kernels,
};

const struct kernel *gpu_find_kernel(uint64_t key) {
    for (size_t s = 0; s < COUNT_OF(kernel_sets); s++)
        for (size_t k = 0; k < kernel_sets[s]->count; k++)
            if (kernel_sets[s]->kernels[k].key == key)
                return &kernel_sets[s]->kernels[k];
    return NULL;
}

/* The errors after which every later call in the context fails too. */
static bool is_sticky(cudaError_t status) {
    switch (status) {
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
    case cudaErrorContained:
    case cudaErrorTensorMemoryLeak:
    case cudaErrorExternalDevice:
    case cudaErrorMpsRpcFailure:
    case cudaErrorMpsClientTerminated: return true;
    default: return false;
    }
}

bool gpu_check(unsigned status, const char *action, struct error *error) {
    if (status == cudaSuccess)
        return true;
    const char *cause = cudaGetErrorString((cudaError_t)status);
    cudaGetLastError(); /* or cuBLASLt would find it and take it for its own */
    if (is_sticky((cudaError_t)status))
        return fail(error, BSK_DEVICE_LOST, "device lost: %s", cause);
    return fail(error, status == cudaErrorMemoryAllocation ? BSK_NO_MEMORY : BSK_SYSTEM,
                "cannot %s: %s", action, cause);
}

void *gpu_driver_function(const char *name) {
    void *function = NULL;
    cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, NULL);
    return function;
}

/* Loading a kernel later would wait for the GPU, and hold up every client. */
static bool load_kernels(const struct gpu *gpu, struct error *error) {
    for (size_t s = 0; s < COUNT_OF(kernel_sets); s++) {
        const struct kernel_set *set = kernel_sets[s];
        for (size_t k = 0; k < set->count && (gpu->hopper || !set->needs_hopper); k++) {
            const struct kernel *kernel = &set->kernels[k];
            struct cudaFuncAttributes loaded;
            if (!gpu_check(cudaFuncGetAttributes(&loaded, kernel->function), "load a kernel",
                           error) ||
                !gpu_check(cudaFuncSetAttribute(kernel->function,
                                                cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                kernel->shared_bytes),
                           "give a kernel its shared memory", error))
                return false;
        }
    }
    return true;
}

static bool read_device(struct gpu *gpu, bool portable, struct error *error) {
    int device;
    struct cudaDeviceProp properties;
    if (!gpu_check(cudaGetDevice(&device), "find the device", error) ||
        !gpu_check(cudaGetDeviceProperties(&properties, device), "query the device", error))
        return false;
    if (properties.major < 8)
        return fail(error, BSK_UNSUPPORTED, "%s has compute capability %d.%d; bsk needs 8.0",
                    properties.name, properties.major, properties.minor);
    gpu->multiprocessors = properties.multiProcessorCount;
    gpu->hopper = properties.major == 9 && !portable;
    gpu->fp8 = properties.major * 10 + properties.minor >= 89;
    return true;
}

static bool count_quads(struct gpu *gpu, struct error *error) {
    const struct kernel *large = coarse_kernels.kernels;
    cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension,
                                   .val.clusterDim = {4, 1, 1}};
    cudaLaunchConfig_t config = {.gridDim = {4, 1, 1},
                                 .blockDim = {(unsigned)large->threads, 1, 1},
                                 .dynamicSmemBytes = (size_t)large->shared_bytes,
                                 .attrs = &cluster,
                                 .numAttrs = 1};
    return !gpu->hopper ||
           gpu_check(cudaOccupancyMaxActiveClusters(&gpu->quads, large->function, &config),
                     "count the clusters that fit", error);
}

static bool allocate_scratch(struct gpu *gpu, struct error *error) {
    size_t bytes = GPU_SCRATCH_BYTES + sizeof *gpu->claimed;
    if (!gpu_check(cudaMalloc((void **)&gpu->scratch, bytes), "allocate scratch memory", error))
        return false;
    gpu->claimed = (unsigned *)(gpu->scratch + GPU_SCRATCH_BYTES);
    return gpu_check(cudaMemsetAsync(gpu->scratch, 0, bytes, gpu->stream), "clear scratch memory",
                     error);
}

bool gpu_create(cudaStream_t stream, bool portable, struct gpu **gpu, struct error *error) {
    struct gpu *made = calloc(1, sizeof *made);
    if (!made)
        return fail_no_memory(error);
    made->stream = stream;
    if (!read_device(made, portable, error) || !allocate_scratch(made, error) ||
        !load_kernels(made, error) || !count_quads(made, error) || !cublas_start(made, error) ||
        !gpu_check(cudaStreamSynchronize(stream), "warm the device", error)) {
        gpu_destroy(made);
        return false;
    }
    *gpu = made;
    return true;
}

void gpu_destroy(struct gpu *gpu) {
    cublas_stop(gpu);
    cudaFree(gpu->scratch);
    free(gpu);
}

struct card gpu_card(const struct gpu *gpu) {
    return (struct card){gpu->hopper, gpu->fp8};
}

bool gpu_launch(const struct gpu *gpu, const struct kernel *kernel, struct grid grid,
                const void *parameters, struct error *error) {
    if (!kernel)
        return fail(error, BSK_UNSUPPORTED, "this build has no kernel for the job");
    cudaLaunchAttribute attributes[] = {
        {.id = grid.cluster ? cudaLaunchAttributeClusterDimension : cudaLaunchAttributeIgnore,
         .val.clusterDim = {(unsigned)grid.cluster, 1, 1}},
        {.id = grid.overlaps && gpu->hopper ? cudaLaunchAttributeProgrammaticStreamSerialization
                                            : cudaLaunchAttributeIgnore,
         .val.programmaticStreamSerializationAllowed = 1},
    };
    cudaLaunchConfig_t config = {
        .gridDim = {(unsigned)grid.blocks, 1, 1},
        .blockDim = {(unsigned)kernel->threads, 1, 1},
        .dynamicSmemBytes = (size_t)(grid.shared_bytes ? grid.shared_bytes : kernel->shared_bytes),
        .stream = gpu->stream,
        .attrs = attributes,
        .numAttrs = COUNT_OF(attributes)};
    void *arguments[] = {(void *)parameters};
    return gpu_check(cudaLaunchKernelExC(&config, kernel->function, arguments), "launch a kernel",
                     error);
}
