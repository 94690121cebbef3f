/* The cuda backend: finding and opening GPUs, and launching on them. One stream a device. */
#include "kernels/device/cuda.h"

#include "kernels/device/checksum_kernel.h"
#include "kernels/device/cuda_memory.h"
#include "kernels/ops/gpu_ops.h"
#include "kernels/packing/op.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { POLLS_A_QUERY = 1024 };

static bool record(const struct cuda_device *cuda, cudaEvent_t event, struct error *error) {
    return gpu_check(cudaEventRecord(event, cuda->context.stream), "record an event", error);
}

static bool clear_flags(const struct cuda_device *cuda, uint64_t mask, struct error *error) {
    for (; mask; mask &= mask - 1)
        if (!gpu_check(cudaMemsetAsync(&cuda->flags[__builtin_ctzll(mask)], 0, sizeof *cuda->flags,
                                       cuda->context.stream),
                       "clear a flag", error))
            return false;
    return true;
}

static void reset_statuses(const struct cuda_device *cuda, const struct device_launch *queued) {
    struct kernel_status *status = cuda->reports[queued->slot].statuses;
    for (int index = 0; index < queued->length; index++)
        for (int i = 0; i < queued->launch.count; i++)
            *status++ = (struct kernel_status){.run_failed = &cuda->flags[queued->flags[i]]};
}

static int enqueue(const void *device, const struct device_launch *queued, struct error *error) {
    const struct cuda_device *cuda = device;
    struct kernel_status *statuses = cuda->reports[queued->slot].statuses;
    for (int index = 0; index < queued->length; index++, statuses += queued->launch.count) {
        struct launch launch = device_launch_at(queued, index);
        if (!launch_on_gpu(&cuda->context, &launch, statuses, error))
            return index;
    }
    return queued->length;
}

static int replay_or_enqueue(struct cuda_device *cuda, const struct device_launch *queued,
                             struct error *error) {
    cudaStream_t stream = cuda->context.stream;
    cudaGraphExec_t graph = graph_cache_find(&cuda->graphs, queued, stream, enqueue, cuda);
    if (!graph)
        return enqueue(cuda, queued, error);
    return gpu_check(cudaGraphLaunch(graph, stream), "launch a graph", error) ? queued->length : 0;
}

/* The write's barrier makes the kernels' results and statuses visible first. */
static bool mark_end(const struct cuda_device *cuda, const struct device_launch *queued,
                     struct error *error) {
    _Atomic uint32_t *has_ended = &cuda->reports[queued->slot].has_ended;
    *has_ended = false;
    return (!queued->timed || record(cuda, cuda->slots[queued->slot].timed_end, error)) &&
           gpu_check(cuda->write_value(cuda->context.stream, (CUdeviceptr)has_ended, true, 0),
                     "mark the end of a launch", error);
}

static int cuda_launch(struct backend_device *device, const struct device_launch *queued,
                       struct error *error) {
    struct cuda_device *cuda = cuda_of(device);
    reset_statuses(cuda, queued);
    bool is_ready = cuda_enter(device, error) && clear_flags(cuda, queued->flags_to_clear, error) &&
                    (!queued->timed || record(cuda, cuda->slots[queued->slot].timed_start, error));
    int launched = is_ready ? replay_or_enqueue(cuda, queued, error) : 0;
    return mark_end(cuda, queued, error) ? launched : 0;
}

/* A launch that fails never marks its end, so now and then this asks the stream too. */
static enum launch_state cuda_poll(struct backend_device *device,
                                   const struct device_launch *queued,
                                   struct launch_result *result) {
    struct cuda_device *cuda = cuda_of(device);
    const struct cuda_slot *slot = &cuda->slots[queued->slot];
    cudaError_t status = cuda->reports[queued->slot].has_ended ? cudaSuccess
                         : ++cuda->polls % POLLS_A_QUERY       ? cudaErrorNotReady
                                                         : cudaStreamQuery(cuda->context.stream);
    if (status == cudaErrorNotReady)
        return LAUNCH_RUNNING;
    if (status == cudaSuccess && queued->timed) {
        float ms = 0;
        status = cudaEventSynchronize(slot->timed_end);
        if (status == cudaSuccess)
            status = cudaEventElapsedTime(&ms, slot->timed_start, slot->timed_end);
        result->ns = (int64_t)(ms * 1e6);
    }
    result->statuses = cuda->reports[queued->slot].statuses;
    return gpu_check(status, "run a job", &result->error) ? LAUNCH_SUCCEEDED : LAUNCH_FAILED;
}

/* The context goes with the process, and its streams and events with it. */
static void cuda_close(struct backend_device *device) {
    struct error ignored;
    if (cuda_of(device)->scratch && cuda_enter(device, &ignored)) {
        graph_cache_free(&cuda_of(device)->graphs);
        gpu_stop(&cuda_of(device)->gpu);
        cudaFree(cuda_of(device)->scratch);
        cudaFree(cuda_of(device)->large_scratch);
    }
    free(cuda_of(device));
}

static const struct backend cuda_backend = {
    .name = "cuda",
    .close = cuda_close,
    .allocate = cuda_allocate,
    .allocate_exported = cuda_allocate_exported,
    .import_exported = cuda_import_exported,
    .checksum = cuda_checksum,
    .download = cuda_download,
    .upload = cuda_upload,
    .import_host = cuda_import_host,
    .import_ipc = cuda_import_ipc,
    .reserve = cuda_reserve,
    .import_vmm = cuda_import_vmm,
    .release = cuda_release,
    .launch = cuda_launch,
    .poll = cuda_poll,
};

static bool create_stream(cudaStream_t *stream, struct error *error) {
    return gpu_check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "create a stream",
                     error);
}

static bool create_event(cudaEvent_t *event, struct error *error) {
    return gpu_check(cudaEventCreate(event), "create an event", error);
}

static bool give_scratch(const struct gpu_context *context, size_t bytes, char **memory,
                         struct error *error) {
    struct cuda_device *cuda = CONTAINER_OF(context, struct cuda_device, context);
    bool is_large = bytes > GPU_SCRATCH_BYTES;
    if (!gpu_check_scratch(bytes, error) ||
        (is_large && !cuda->large_scratch &&
         !gpu_check(cudaMalloc((void **)&cuda->large_scratch, GPU_MOST_SCRATCH_BYTES),
                    "allocate scratch memory", error)))
        return false;
    *memory = is_large ? cuda->large_scratch : cuda->scratch;
    return true;
}

/* The counters, the flags and the checksum follow it. */
static bool allocate_scratch(struct cuda_device *cuda, struct error *error) {
    enum {
        FLAGS_END = GPU_SCRATCH_BYTES + GPU_COUNTER_BYTES + BACKEND_FLAGS * sizeof(int32_t),
        BYTES = FLAGS_END + sizeof *cuda->checksum
    };
    if (!gpu_check(cudaMalloc((void **)&cuda->scratch, BYTES), "allocate scratch memory", error))
        return false;
    cuda->context.counters = (unsigned *)(cuda->scratch + GPU_SCRATCH_BYTES);
    cuda->flags = (int32_t *)(cuda->scratch + GPU_SCRATCH_BYTES + GPU_COUNTER_BYTES);
    cuda->checksum = (unsigned long long *)(cuda->scratch + FLAGS_END);
    cuda->context.scratch = give_scratch;
    return gpu_check(cudaMemsetAsync(cuda->scratch, 0, BYTES, cuda->context.stream),
                     "clear scratch memory", error);
}

static bool start_device(struct cuda_device *cuda, bool portable, struct error *error) {
    if (!cuda_enter(&cuda->base, error) || !create_stream(&cuda->context.stream, error) ||
        !create_stream(&cuda->copies, error) ||
        !gpu_check(cudaMallocHost((void **)&cuda->reports, BACKEND_SLOTS * sizeof *cuda->reports),
                   "allocate pinned memory", error))
        return false;
    for (struct cuda_slot *slot = cuda->slots; slot < cuda->slots + BACKEND_SLOTS; slot++)
        if (!create_event(&slot->timed_start, error) || !create_event(&slot->timed_end, error))
            return false;
    cuda->write_value =
        (PFN_cuStreamWriteValue32_v11070)gpu_driver_function("cuStreamWriteValue32");
    cuda->context.gpu = &cuda->gpu;
    if (!allocate_scratch(cuda, error) || !gpu_start(&cuda->gpu, portable, error) ||
        !gpu_start_op(&cuda->gpu, &pack_op, error) ||
        !gpu_start_op(&cuda->gpu, &(struct op){.kernels = KERNEL_SETS(&checksum_kernels)}, error) ||
        !gpu_warm(&cuda->context, error))
        return false;
    cuda->base.card = gpu_card(&cuda->gpu);
    return true;
}

static bool add_device(const struct cuda_device *found, bool portable, struct device_list *list,
                       struct error *error) {
    for (size_t i = 0; i < list->count; i++)
        if (!strcmp(list->devices[i]->uuid, found->base.uuid))
            return fail(error, BSK_INVALID, "%s is selected twice", found->base.uuid);
    struct cuda_device *cuda = malloc(sizeof *cuda);
    if (!cuda)
        return fail_no_memory(error);
    *cuda = *found;
    list->devices[list->count++] = &cuda->base;
    return start_device(cuda, portable, error) || fail_within(error, "%s", cuda->base.uuid);
}

/* 0 if the driver does not know it. */
static int attribute(int ordinal, enum cudaDeviceAttr which) {
    int value = 0;
    if (cudaDeviceGetAttribute(&value, which, ordinal) != cudaSuccess)
        cudaGetLastError();
    return value;
}

static struct speed speed_of(int ordinal, const struct cudaDeviceProp *properties) {
    double flops_a_clock =
        properties->multiProcessorCount * (properties->major == 9 ? 4096.0 : 2048.0);
    double bytes_a_clock = 2.0 * properties->memoryBusWidth / 8;
    return (struct speed){flops_a_clock * attribute(ordinal, cudaDevAttrClockRate) / 1e6,
                          bytes_a_clock * attribute(ordinal, cudaDevAttrMemoryClockRate) / 1e6,
                          .host_slowdown = 64, .waves = true};
}

static bool describe(int ordinal, struct cuda_device *cuda, struct error *error) {
    struct cudaDeviceProp properties;
    if (!gpu_check(cudaGetDeviceProperties(&properties, ordinal), "query a device", error))
        return false;
    *cuda = (struct cuda_device){
        .base = {.backend = &cuda_backend,
                 .memory_bytes = properties.totalGlobalMem,
                 .speed = speed_of(ordinal, &properties),
                 .mps = attribute(ordinal, cudaDevAttrMpsEnabled)},
        .ordinal = ordinal,
        .checksum_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    uuid_text(properties.uuid.bytes, cuda->base.uuid);
    snprintf(cuda->base.name, sizeof cuda->base.name, "%.95s", properties.name);
    return true;
}

bool cuda_open(const char *name, bool portable, struct device_list *list, struct error *error) {
    int count;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess)
        return fail(error, BSK_NOT_FOUND,
                    "no usable NVIDIA GPU (%s); --device cpu runs without one, slowly",
                    cudaGetErrorString(status));
    size_t before = list->count;
    for (int ordinal = 0; ordinal < count && list->count < BACKEND_MAX_DEVICES; ordinal++) {
        struct cuda_device found;
        char number[16];
        snprintf(number, sizeof number, "%d", ordinal);
        if (!describe(ordinal, &found, error))
            return false;
        bool selected =
            !strcmp(name, "all") || !strcmp(name, number) || !strcasecmp(name, found.base.uuid);
        if (selected && !add_device(&found, portable, list, error))
            return false;
    }
    return list->count > before ||
           fail(error, BSK_NOT_FOUND,
                "no device \"%s\" among this host's %d GPUs; give all, a number, a UUID or cpu",
                name, count);
}
