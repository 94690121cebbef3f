/* The cuda backend: finding and opening GPUs, and launching on them. One stream a device. */
#include "daemon/backend/cuda_device.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static bool start_job(const struct cuda_device *cuda, const struct launch *launch,
                      struct error *error) {
    const struct job *job = launch->job;
    struct fault *fault = &cuda->faults[launch->slot];
    switch (job->kind) {
    case JOB_BSR: return bsr_launch(cuda->gpu, &job->gemm, launch->parts, error);
    case JOB_DENSE: return dense_launch(cuda->gpu, &job->gemm, launch->parts, error);
    case JOB_MLA_APPEND: return mla_append_launch(cuda->gpu, &job->append, fault, error);
    case JOB_MLA_DECODE: return mla_decode_launch(cuda->gpu, &job->decode, fault, error);
    }
    abort();
}

static cudaEvent_t end_event(const struct cuda_device *cuda, const struct launch *launch) {
    const struct cuda_slot *slot = &cuda->slots[launch->slot];
    return launch->timed ? slot->timed_end : slot->ended;
}

static bool record(const struct cuda_device *cuda, cudaEvent_t event, struct error *error) {
    return gpu_check(cudaEventRecord(event, cuda->launches), "record an event", error);
}

static bool cuda_launch(struct backend_device *device, const struct launch *launch,
                        struct error *error) {
    const struct cuda_device *cuda = cuda_of(device);
    cuda->faults[launch->slot].kind = FAULT_NONE;
    bool started = cuda_enter(device, error) &&
                   (!launch->timed || record(cuda, cuda->slots[launch->slot].timed_start, error)) &&
                   (!launch->job->parts || start_job(cuda, launch, error));
    return record(cuda, end_event(cuda, launch), error) && started;
}

static enum launch_state cuda_poll(struct backend_device *device, const struct launch *launch,
                                   int64_t *ns, struct error *error) {
    const struct cuda_device *cuda = cuda_of(device);
    cudaError_t status = cudaEventQuery(end_event(cuda, launch));
    if (status == cudaErrorNotReady)
        return LAUNCH_RUNNING;
    if (status == cudaSuccess && launch->timed) {
        float ms = 0;
        status = cudaEventElapsedTime(&ms, cuda->slots[launch->slot].timed_start,
                                      end_event(cuda, launch));
        *ns = (int64_t)(ms * 1e6);
    }
    return gpu_check(status, "run a job", error) && fault_check(&cuda->faults[launch->slot], error)
               ? LAUNCH_SUCCEEDED
               : LAUNCH_FAILED;
}

/* The context goes with the process, and its streams and events with it. */
static void cuda_close(struct backend_device *device) {
    struct error ignored;
    if (cuda_of(device)->gpu && cuda_enter(device, &ignored))
        gpu_destroy(cuda_of(device)->gpu);
    free(cuda_of(device));
}

static const struct backend cuda_backend = {
    .name = "cuda",
    .close = cuda_close,
    .allocate = cuda_allocate,
    .upload = cuda_upload,
    .import_host = cuda_import_host,
    .import_ipc = cuda_import_ipc,
    .release = cuda_release,
    .launch = cuda_launch,
    .poll = cuda_poll,
};

static bool create_stream(cudaStream_t *stream, struct error *error) {
    return gpu_check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "create a stream",
                     error);
}

static bool create_event(cudaEvent_t *event, unsigned flags, struct error *error) {
    return gpu_check(cudaEventCreateWithFlags(event, flags), "create an event", error);
}

static bool start_device(struct cuda_device *cuda, bool portable, struct error *error) {
    if (!cuda_enter(&cuda->base, error) || !create_stream(&cuda->launches, error) ||
        !create_stream(&cuda->uploads, error) ||
        !gpu_check(cudaMallocHost((void **)&cuda->faults, BACKEND_SLOTS * sizeof *cuda->faults),
                   "allocate pinned memory", error))
        return false;
    for (struct cuda_slot *slot = cuda->slots; slot < cuda->slots + BACKEND_SLOTS; slot++)
        if (!create_event(&slot->ended, cudaEventDisableTiming, error) ||
            !create_event(&slot->timed_start, cudaEventDefault, error) ||
            !create_event(&slot->timed_end, cudaEventDefault, error))
            return false;
    if (!gpu_create(cuda->launches, portable, &cuda->gpu, error))
        return false;
    cuda->base.kernels = gpu_is_hopper(cuda->gpu) ? "hopper" : "portable";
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

static bool describe(int ordinal, struct cuda_device *cuda, struct error *error) {
    struct cudaDeviceProp properties;
    if (!gpu_check(cudaGetDeviceProperties(&properties, ordinal), "query a device", error))
        return false;
    *cuda = (struct cuda_device){
        .base = {.backend = &cuda_backend, .memory_bytes = properties.totalGlobalMem},
        .ordinal = ordinal,
    };
    protocol_uuid_text(properties.uuid.bytes, cuda->base.uuid);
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
