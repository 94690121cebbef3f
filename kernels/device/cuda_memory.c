#include "kernels/device/cuda_memory.h"

#include "kernels/device/checksum.h"
#include "kernels/device/checksum_kernel.h"
#include "kernels/device/cuda_vmm.h"
#include "kernels/device/memfd.h"

#include <assert.h>
#include <cudaTypedefs.h>
#include <inttypes.h>
#include <sys/mman.h>

static_assert(sizeof(cudaIpcMemHandle_t) == BACKEND_IPC_HANDLE_BYTES, "a handle travels whole");

static bool fail_as_full(const struct backend_device *device, uint64_t bytes, struct error *error) {
    return fail_within(error, "%s has no room for %" PRIu64 " bytes", device->uuid, bytes);
}

bool cuda_allocate(struct backend_device *device, uint64_t bytes, struct memory *memory,
                   struct error *error) {
    void *data;
    if (!cuda_enter(device, error))
        return false;
    if (!gpu_check(cudaMalloc(&data, bytes), "allocate", error))
        return fail_as_full(device, bytes, error);
    *memory = (struct memory){MEMORY_OWNED, data, bytes, NULL};
    return true;
}

bool cuda_allocate_exported(struct backend_device *device, uint64_t bytes, uint64_t used,
                            struct memory *memory, struct error *error) {
    cudaStream_t stream = cuda_of(device)->copies;
    if (!cuda_enter(device, error))
        return false;
    if (!vmm_allocate(cuda_of(device)->ordinal, bytes, memory, error))
        return fail_as_full(device, bytes, error);
    return gpu_check(cudaMemsetAsync(memory->data + used, 0, bytes - used, stream), "clear memory",
                     error) &&
           gpu_check(cudaStreamSynchronize(stream), "clear memory", error);
}

bool cuda_import_exported(struct backend_device *device, int fd, uint64_t bytes,
                          struct memory *memory, struct error *error) {
    struct memory mapped = {0};
    struct error ignored;
    if (!cuda_reserve(device, bytes, memory, error))
        return false;
    if (vmm_import(cuda_of(device)->ordinal, fd, (struct vmm_place){memory->data, bytes}, &mapped,
                   error))
        return memory_make_exported(memory, fd, error);
    if (mapped.kind != MEMORY_NONE)
        vmm_release(&mapped, &ignored);
    return false;
}

static bool copy(struct backend_device *device, void *to, const void *from, size_t bytes,
                 enum cudaMemcpyKind kind, struct error *error) {
    cudaStream_t stream = cuda_of(device)->copies;
    return cuda_enter(device, error) &&
           gpu_check(cudaMemcpyAsync(to, from, bytes, kind, stream), "start a copy", error) &&
           gpu_check(cudaStreamSynchronize(stream), "copy between host and device", error);
}

bool cuda_upload(struct backend_device *device, char *to, const void *from, size_t bytes,
                 struct error *error) {
    return copy(device, to, from, bytes, cudaMemcpyHostToDevice, error);
}

bool cuda_download(struct backend_device *device, void *to, const char *from, size_t bytes,
                   struct error *error) {
    return copy(device, to, from, bytes, cudaMemcpyDeviceToHost, error);
}

/* In slices of some tens of microseconds, so that clients' launches get in between. */
static bool add_up(const struct cuda_device *cuda, const char *data, uint64_t units, uint64_t key,
                   struct error *error) {
    enum { SLICE_UNITS = (128 << 20) / CHECKSUM_UNIT };
    const struct gpu_context context = {&cuda->gpu, cuda->copies};
    struct checksum_slice slice = {data, .key = key, .sum = cuda->checksum};
    bool ok = gpu_check(cudaMemsetAsync(slice.sum, 0, sizeof *slice.sum, context.stream),
                        "clear a checksum", error);
    for (; ok && slice.begin < units; slice.begin = slice.end) {
        slice.end = (uint64_t)min64((int64_t)units, (int64_t)slice.begin + SLICE_UNITS);
        ok = checksum_launch(&context, slice, error);
    }
    return ok;
}

bool cuda_checksum(struct backend_device *device, const char *data, uint64_t bytes, uint64_t key,
                   uint64_t *sum, struct error *error) {
    struct cuda_device *cuda = cuda_of(device);
    pthread_mutex_lock(&cuda->checksum_lock);
    bool ok = cuda_enter(device, error) && add_up(cuda, data, bytes / CHECKSUM_UNIT, key, error) &&
              cuda_download(device, sum, (const char *)cuda->checksum, sizeof *sum, error);
    pthread_mutex_unlock(&cuda->checksum_lock);
    return ok;
}

bool cuda_import_host(struct backend_device *device, int memfd, uint64_t bytes,
                      struct memory *memory, struct error *error) {
    struct memory host;
    if (!cuda_enter(device, error) ||
        !memfd_map(memfd, NULL, bytes, PROT_READ | PROT_WRITE, &host, error))
        return false;
    if (!gpu_check(cudaHostRegister(host.mapping, bytes, cudaHostRegisterMapped), "pin host memory",
                   error)) {
        memfd_unmap(&host);
        return false;
    }
    *memory = host;
    return gpu_check(cudaHostGetDevicePointer((void **)&memory->data, host.mapping, 0),
                     "map host memory on the device", error);
}

static bool fail_as_elsewhere(const struct backend_device *device, struct error *error) {
    return fail(error, BSK_WRONG_DEVICE, "the memory is not on this connection's device, %s",
                device->uuid);
}

/* The driver, not the client, says where imported memory lies and how far it goes. */
static bool measure_import(struct backend_device *device, struct memory *memory,
                           struct error *error) {
    struct cudaPointerAttributes attributes;
    if (!gpu_check(cudaPointerGetAttributes(&attributes, memory->data), "locate the memory", error))
        return false;
    if (attributes.device != cuda_of(device)->ordinal)
        return fail_as_elsewhere(device, error);
    PFN_cuMemGetAddressRange_v3020 address_range =
        (PFN_cuMemGetAddressRange_v3020)gpu_driver_function("cuMemGetAddressRange");
    CUdeviceptr base;
    size_t bytes;
    if (!address_range || address_range(&base, &bytes, (CUdeviceptr)memory->data))
        return fail(error, BSK_SYSTEM, "the driver cannot tell the imported memory's size");
    memory->bytes = base + bytes - (CUdeviceptr)memory->data;
    return true;
}

bool cuda_import_ipc(struct backend_device *device, const void *handle, struct memory *memory,
                     struct error *error) {
    cudaIpcMemHandle_t copy;
    memcpy(&copy, handle, sizeof copy);
    void *data;
    if (!cuda_enter(device, error))
        return false;
    if (!gpu_check(cudaIpcOpenMemHandle(&data, copy, cudaIpcMemLazyEnablePeerAccess),
                   "open the CUDA IPC handle", error)) {
        if (error->code == BSK_SYSTEM)
            error->code = BSK_INVALID;
        return false;
    }
    *memory = (struct memory){MEMORY_CUDA_IPC, data, 0, NULL};
    return measure_import(device, memory, error);
}

bool cuda_reserve(struct backend_device *device, uint64_t bytes, struct memory *memory,
                  struct error *error) {
    return cuda_enter(device, error) && vmm_reserve(bytes, memory, error);
}

bool cuda_import_vmm(struct backend_device *device, int fd, char *at, uint64_t bytes,
                     struct memory *memory, struct error *error) {
    if (!cuda_enter(device, error))
        return false;
    if (vmm_import(cuda_of(device)->ordinal, fd, (struct vmm_place){at, bytes, .writable = true},
                   memory, error))
        return true;
    return error->code == BSK_WRONG_DEVICE && fail_as_elsewhere(device, error);
}

static bool release(const struct memory *memory, struct error *error) {
    switch (memory->kind) {
    case MEMORY_HOST: return gpu_check(cudaHostUnregister(memory->mapping), "unpin memory", error);
    case MEMORY_CUDA_IPC:
        return gpu_check(cudaIpcCloseMemHandle(memory->data), "close a handle", error);
    case MEMORY_OWNED: return gpu_check(cudaFree(memory->data), "free memory", error);
    default: return vmm_release(memory, error);
    }
}

bool cuda_release(struct backend_device *device, const struct memory *memory, struct error *error) {
    bool ok = cuda_enter(device, error) && release(memory, error);
    if (memory->kind == MEMORY_HOST)
        memfd_unmap(memory);
    return ok;
}
