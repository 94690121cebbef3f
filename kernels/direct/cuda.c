/* Direct mode on a GPU. Jobs go on the caller's streams, and nothing here waits for them. */
#include "kernels/device/cuda_vmm.h"
#include "kernels/direct/cuda_contexts.h"
#include "kernels/ops/gpu_ops.h"

#include <cudaTypedefs.h>
#include <inttypes.h>
#include <stdlib.h>

struct cuda_direct {
    struct direct_device base;
    int ordinal;
    struct stream_contexts contexts;
    PFN_cuPointerGetAttributes_v7000 get_attributes;

    /* One for each number that a job can have, in host memory that kernels can write. */
    struct kernel_status *statuses;
    atomic_size_t statuses_used;
};

static struct cuda_direct *cuda_of(struct direct_device *device) {
    return CONTAINER_OF(device, struct cuda_direct, base);
}

/* ---- Memory ---- */

static void unmap(const struct memory *memory) {
    struct error ignored;
    if (memory->kind == MEMORY_VMM)
        vmm_release(memory, &ignored);
    vmm_release(&(struct memory){MEMORY_RESERVED, memory->data, memory->bytes}, &ignored);
}

/* It takes reserved addresses too, with nothing in them. */
static bool replace(int fd, struct memory *memory, struct error *error) {
    int ordinal;
    if (!gpu_check(cudaGetDevice(&ordinal), "find the device", error) ||
        (memory->kind == MEMORY_VMM && !vmm_release(memory, error)))
        return false;
    memory->kind = MEMORY_RESERVED;
    return vmm_import(ordinal, fd, (struct vmm_place){memory->data, memory->bytes}, memory, error);
}

static bool map(int fd, uint64_t bytes, struct memory *memory, struct error *error) {
    if (!vmm_reserve(bytes, memory, error))
        return false;
    if (replace(fd, memory, error))
        return true;
    unmap(memory);
    return false;
}

/* For memory from cuMemMap(), the range is its whole reservation's, of which only some is mapped.
 */
struct pointer_facts {
    unsigned type, is_managed;
    int ordinal;
    CUdeviceptr start;
    size_t bytes;
};

static struct pointer_facts facts_of(const struct cuda_direct *cuda, const char *pointer) {
    CUpointer_attribute which[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    struct pointer_facts facts = {0};
    void *values[] = {&facts.type, &facts.is_managed, &facts.ordinal, &facts.start, &facts.bytes};
    cuda->get_attributes(COUNT_OF(which), which, values, (CUdeviceptr)pointer);
    return facts;
}

static bool check_operand(struct direct_device *device, const char *first, uint64_t bytes,
                          struct error *error) {
    struct pointer_facts facts = facts_of(cuda_of(device), first);
    uint64_t offset = (CUdeviceptr)first - facts.start;
    if (!facts.type)
        return fail(
            error, BSK_INVALID,
            "the GPU cannot reach %p; a direct job needs device memory, or pinned host memory",
            first);
    if (facts.type == CU_MEMORYTYPE_DEVICE && !facts.is_managed &&
        facts.ordinal != cuda_of(device)->ordinal)
        return fail(error, BSK_WRONG_DEVICE,
                    "the memory is on CUDA device %d, but this connection is bound to device %d",
                    facts.ordinal, cuda_of(device)->ordinal);
    return (offset + bytes <= facts.bytes && facts_of(cuda_of(device), first + bytes - 1).type) ||
           fail(error, BSK_INVALID,
                "it runs from byte %" PRIu64 " to %" PRIu64 ", past the end of its allocation",
                offset, offset + bytes);
}

/* ---- Jobs ---- */

static struct kernel_status *status_for(struct cuda_direct *cuda, const struct job *job) {
    for (size_t used = cuda->statuses_used; job->may_fault && used <= job->number;)
        if (atomic_compare_exchange_weak(&cuda->statuses_used, &used, job->number + 1))
            break;
    return &cuda->statuses[job->number];
}

static bool launch(struct direct_device *device, const struct direct_program *program,
                   const struct direct_stream *stream, struct error *error) {
    struct cuda_direct *cuda = cuda_of(device);
    const struct gpu_context *context;
    if (!stream_contexts_enter(&cuda->contexts, stream, &program->weights, &context, error))
        return false;
    bool ok = true;
    for (const struct job *job = program->jobs; ok && job < program->jobs + program->count; job++) {
        struct launch whole = whole_launch(job);
        ok = launch_on_gpu(context, &whole, status_for(cuda, job), error) ||
             fail_within(error, "job %zu", job->number);
    }
    struct error later;
    return stream_contexts_leave(context, ok ? error : &later) && ok;
}

/* It reports the fault of the job with the least number, and forgets any others. */
static bool check(struct direct_device *device, struct error *error) {
    struct cuda_direct *cuda = cuda_of(device);
    bool ok = true;
    for (size_t number = cuda->statuses_used; number--;) {
        struct fault *reported = &cuda->statuses[number].fault;
        if (!__atomic_load_n(&reported->kind, __ATOMIC_ACQUIRE)) /* pairs with fault_report() */
            continue;
        struct fault fault = *reported;
        __atomic_store_n(&reported->kind, FAULT_NONE, __ATOMIC_RELAXED);
        ok &= fault_check(&fault, error) || fail_within(error, "job %zu", number);
    }
    return ok;
}

static bool trim(struct direct_device *device) {
    return stream_contexts_trim(&cuda_of(device)->contexts);
}

static void wait_for_streams(struct direct_device *device) {
    stream_contexts_wait(&cuda_of(device)->contexts);
}

static bool wait_for_device(struct error *error) {
    return gpu_check(cudaDeviceSynchronize(), "wait for the device", error);
}

/* ---- The device ---- */

static void close_device(struct direct_device *device) {
    struct cuda_direct *cuda = cuda_of(device);
    stream_contexts_stop(&cuda->contexts);
    cudaFreeHost(cuda->statuses);
    free(cuda);
}

static const struct direct_backend cuda_backend = {.launch = launch,
                                                   .close = close_device,
                                                   .check_operand = check_operand,
                                                   .check = check,
                                                   .trim = trim,
                                                   .wait = wait_for_streams,
                                                   .wait_for_device = wait_for_device};

/* Connections share a card's kernels and cuBLASLt handle, whose end would wait for the whole
 * device. */
static bool find_gpu(int ordinal, bool portable, const struct gpu **found, struct error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct table started;
    uint64_t key = 2 * (uint64_t)ordinal + portable;
    pthread_mutex_lock(&lock);
    struct gpu *gpu = table_find(&started, key);
    if (!gpu) {
        gpu = malloc(sizeof *gpu);
        if (!(gpu ? gpu_start(gpu, portable, error) && table_insert(&started, key, gpu, error)
                  : fail_no_memory(error))) {
            if (gpu)
                gpu_stop(gpu);
            free(gpu);
            gpu = NULL;
        }
    }
    pthread_mutex_unlock(&lock);
    *found = gpu;
    return gpu != NULL;
}

static bool start(struct cuda_direct *cuda, bool portable, struct error *error) {
    enum { STATUS_BYTES = DIRECT_MOST_JOBS * sizeof(struct kernel_status) };
    const struct gpu *gpu;
    if (!gpu_check(cudaGetDevice(&cuda->ordinal), "find the device", error) ||
        !find_gpu(cuda->ordinal, portable, &gpu, error) ||
        !gpu_check(cudaMallocHost((void **)&cuda->statuses, STATUS_BYTES), "allocate pinned memory",
                   error))
        return false;
    memset(cuda->statuses, 0, STATUS_BYTES);
    cuda->get_attributes =
        (PFN_cuPointerGetAttributes_v7000)gpu_driver_function("cuPointerGetAttributes");
    cuda->base.card = gpu_card(gpu);
    return stream_contexts_start(&cuda->contexts, gpu, error);
}

bool direct_open_cuda(bool portable, struct direct_device **device, struct error *error) {
    struct cuda_direct *cuda = malloc(sizeof *cuda);
    if (!cuda)
        return fail_no_memory(error);
    *cuda = (struct cuda_direct){{&cuda_backend}};
    mapped_weights_init(&cuda->base.weights, (struct mapper){map, replace, unmap});
    if (!start(cuda, portable, error)) {
        close_device(&cuda->base);
        return false;
    }
    *device = &cuda->base;
    return true;
}
