#include "kernels/ops/gpu_ops.h"

#include <nvtx3/nvToolsExt.h>

/* Loading a kernel later would wait for the GPU, and hold up every client. */
static bool load_kernels(const struct kernel_set *set, struct error *error) {
    for (const struct kernel *kernel = set->kernels; kernel < set->kernels + set->count; kernel++) {
        struct cudaFuncAttributes loaded;
        if (!gpu_check(cudaFuncGetAttributes(&loaded, kernel->function), "load a kernel", error) ||
            !gpu_check(cudaFuncSetAttribute(kernel->function,
                                            cudaFuncAttributeMaxDynamicSharedMemorySize,
                                            kernel->shared_bytes),
                       "give a kernel its shared memory", error))
            return false;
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

bool gpu_start_op(struct gpu *gpu, const struct op *op, struct error *error) {
    for (const struct kernel_set *const *set = op->kernels; set && *set; set++)
        if ((gpu->hopper || !(*set)->needs_hopper) && !load_kernels(*set, error))
            return false;
    return !op->start || op->start(gpu, error);
}

bool gpu_start(struct gpu *gpu, bool portable, struct error *error) {
    *gpu = (struct gpu){0};
    if (!read_device(gpu, portable, error))
        return false;
    for (const struct op *const *op = ops; *op; op++)
        if (!gpu_start_op(gpu, *op, error))
            return false;
    return true;
}

bool gpu_warm(const struct gpu_context *context, struct error *error) {
    for (const struct op *const *op = ops; *op; op++)
        if ((*op)->warm && !(*op)->warm(context, error))
            return false;
    return gpu_check(cudaStreamSynchronize(context->stream), "warm the device", error);
}

void gpu_stop(struct gpu *gpu) {
    for (const struct op *const *op = ops; *op; op++)
        if ((*op)->stop)
            (*op)->stop(gpu);
}

/* A profiler shows a range around each launch, whose payload is its number of jobs. */
bool launch_on_gpu(const struct gpu_context *context, const struct launch *launch,
                   struct kernel_status *status, struct error *error) {
    const struct job *job = launch->jobs[0];
    nvtxRangePushEx(&(nvtxEventAttributes_t){
        NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE, .payloadType = NVTX_PAYLOAD_TYPE_INT32,
        .payload.iValue = launch->count, .messageType = NVTX_MESSAGE_TYPE_ASCII,
        .message.ascii = job->op->label});
    bool ok = !job->parts || job->op->launch(context, launch, status, error);
    nvtxRangePop();
    return ok;
}
