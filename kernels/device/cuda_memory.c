#include "kernels/device/cuda_memory.h"

#include "kernels/device/cuda_vmm.h"
#include "kernels/device/memfd.h"

#include <assert.h>
#include <cudaTypedefs.h>
#include <inttypes.h>
#include <sys/mman.h>

static_assert(sizeof(cudaIpcMemHandle_t) == BACKEND_IPC_HANDLE_BYTES, "a handle travels whole");

bool cuda_allocate(struct backend_device *device, uint64_t bytes, struct memory *memory,
                   struct error *error) {
    void *data;
    if (!cuda_enter(device, error))
        return false;
    if (!gpu_check(cudaMalloc(&data, bytes), "allocate", error))
        return fail_within(error, "%s has no room for %" PRIu64 " bytes", device->uuid, bytes);
    *memory = (struct memory){MEMORY_OWNED, data, bytes, NULL};
    return true;
}

bool cuda_upload(struct backend_device *device, char *to, const void *from, size_t bytes,
                 struct error *error) {
    cudaStream_t stream = cuda_of(device)->uploads;
    return cuda_enter(device, error) &&
           gpu_check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream),
                     "start a copy to the device", error) &&
           gpu_check(cudaStreamSynchronize(stream), "copy to the device", error);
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

/* The driver, not the client, says where imported memory lies and how far it goes. */
static bool measure_import(struct backend_device *device, struct memory *memory,
                           struct error *error) {
    struct cudaPointerAttributes attributes;
    if (!gpu_check(cudaPointerGetAttributes(&attributes, memory->data), "locate the memory", error))
        return false;
    if (attributes.device != cuda_of(device)->ordinal)
        return fail(error, BSK_WRONG_DEVICE, "the memory is not on this connection's device, %s",
                    device->uuid);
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

static bool release(const struct memory *memory, struct error *error) {
    switch (memory->kind) {
    case MEMORY_HOST: return gpu_check(cudaHostUnregister(memory->mapping), "unpin memory", error);
    case MEMORY_CUDA_IPC:
        return gpu_check(cudaIpcCloseMemHandle(memory->data), "close a handle", error);
    case MEMORY_OWNED: return gpu_check(cudaFree(memory->data), "free memory", error);
    default: return cuda_release_vmm(memory, error);
    }
}

bool cuda_release(struct backend_device *device, const struct memory *memory, struct error *error) {
    bool ok = cuda_enter(device, error) && release(memory, error);
    if (memory->kind == MEMORY_HOST)
        memfd_unmap(memory);
    return ok;
}
