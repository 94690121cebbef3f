#include "kernels/device/cuda_vmm.h"

#include <cuda.h>
#include <inttypes.h>
#include <pthread.h>

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemImportFromShareableHandle) X(cuMemRelease)   \
    X(cuMemGetAllocationPropertiesFromHandle) X(cuMemMap) X(cuMemSetAccess) X(cuMemUnmap)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators.
#define DECLARE(name) __typeof__(&name) name;
static struct {
    FUNCTIONS(DECLARE)
} cu;

/* Every driver that can run the kernels has them. */
static void find_functions(void) {
#define FIND(name) *(void **)&cu.name = gpu_driver_function(#name);
    FUNCTIONS(FIND)
}

/* The driver numbers its errors as the runtime does. */
static bool check(CUresult result, const char *action, struct error *error) {
    return gpu_check(result, action, error);
}

bool cuda_reserve(struct backend_device *device, uint64_t bytes, struct memory *memory,
                  struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_functions);
    char *data;
    if (!cuda_enter(device, error) ||
        !check(cu.cuMemAddressReserve((CUdeviceptr *)&data, bytes, 0, 0, 0), "reserve addresses",
               error))
        return false;
    *memory = (struct memory){MEMORY_RESERVED, data, bytes, NULL};
    return true;
}

/* The driver maps an allocation only whole, so it is the driver that vouches for `bytes`. */
static bool map(struct backend_device *device, CUmemGenericAllocationHandle handle, char *at,
                uint64_t bytes, struct memory *memory, struct error *error) {
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, cuda_of(device)->ordinal},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemAllocationProp properties = {0};
    if (!check(cu.cuMemGetAllocationPropertiesFromHandle(&properties, handle),
               "inspect the allocation", error))
        return false;
    if (properties.location.type != access.location.type ||
        properties.location.id != access.location.id)
        return fail(error, BSK_WRONG_DEVICE, "the memory is not on this connection's device, %s",
                    device->uuid);
    if (properties.allocFlags.usage) /* a tile pool, whose pages may be missing */
        return fail(error, BSK_UNSUPPORTED, "the allocation is not plain memory");
    CUresult result = cu.cuMemMap((CUdeviceptr)at, bytes, 0, handle, 0);
    if (result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_INVALID_VALUE)
        return fail(error, BSK_INVALID,
                    "the allocation does not hold just the %" PRIu64
                    " bytes claimed, or its offset is misaligned",
                    bytes);
    if (!check(result, "map the allocation", error))
        return false;
    *memory = (struct memory){MEMORY_VMM, at, bytes, NULL};
    return check(cu.cuMemSetAccess((CUdeviceptr)at, bytes, &access, 1),
                 "open the allocation to the device", error);
}

bool cuda_import_vmm(struct backend_device *device, int fd, char *at, uint64_t bytes,
                     struct memory *memory, struct error *error) {
    CUmemGenericAllocationHandle handle;
    if (!cuda_enter(device, error))
        return false;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a descriptor that way.
    if (cu.cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd,
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
        return fail(error, BSK_INVALID, "the descriptor is not an exported CUDA allocation");
    bool ok = map(device, handle, at, bytes, memory, error);
    cu.cuMemRelease(handle); /* the mapping holds it now */
    return ok;
}

bool cuda_release_vmm(const struct memory *memory, struct error *error) {
    return check((memory->kind == MEMORY_VMM ? cu.cuMemUnmap : cu.cuMemAddressFree)(
                     (CUdeviceptr)memory->data, memory->bytes),
                 "release memory", error);
}
