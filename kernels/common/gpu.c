#include "kernels/common/gpu.h"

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

bool gpu_check_scratch(size_t bytes, struct error *error) {
    return bytes <= GPU_MOST_SCRATCH_BYTES ||
           fail(error, BSK_LIMIT, "the job needs %zu bytes of scratch memory; the limit is %d",
                bytes, GPU_MOST_SCRATCH_BYTES);
}

void *gpu_driver_function(const char *name) {
    void *function = NULL;
    cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, NULL);
    return function;
}

bool gpu_launch(const struct gpu_context *context, const struct kernel *kernel, struct grid grid,
                const void *parameters, struct error *error) {
    if (!kernel)
        return fail(error, BSK_UNSUPPORTED, "this build has no kernel for the job");
    cudaLaunchAttribute attributes[] = {
        {.id = grid.cluster ? cudaLaunchAttributeClusterDimension : cudaLaunchAttributeIgnore,
         .val.clusterDim = {(unsigned)grid.cluster, 1, 1}},
        {.id = grid.overlaps && context->gpu->hopper
                   ? cudaLaunchAttributeProgrammaticStreamSerialization
                   : cudaLaunchAttributeIgnore,
         .val.programmaticStreamSerializationAllowed = 1},
    };
    cudaLaunchConfig_t config = {
        .gridDim = {(unsigned)grid.blocks, 1, 1},
        .blockDim = {(unsigned)kernel->threads, 1, 1},
        .dynamicSmemBytes = (size_t)(grid.shared_bytes ? grid.shared_bytes : kernel->shared_bytes),
        .stream = context->stream,
        .attrs = attributes,
        .numAttrs = COUNT_OF(attributes)};
    void *arguments[] = {(void *)parameters};
    return gpu_check(cudaLaunchKernelExC(&config, kernel->function, arguments), "launch a kernel",
                     error);
}
