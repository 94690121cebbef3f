#include "kernels/device/cuda_vmm.h"

#include "kernels/common/gpu.h"

#include <cuda.h>
#include <inttypes.h>
#include <pthread.h>
#include <unistd.h>

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemCreate) X(cuMemRelease)                      \
    X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle)                              \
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

/* Whatever else is done here, this comes first. */
bool vmm_reserve(uint64_t bytes, struct memory *memory, struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_functions);
    char *data;
    if (!check(cu.cuMemAddressReserve((CUdeviceptr *)&data, bytes, 0, 0, 0), "reserve addresses",
               error))
        return false;
    *memory = (struct memory){MEMORY_RESERVED, data, bytes, NULL};
    return true;
}

static bool grant_access(int ordinal, struct vmm_place place, struct error *error) {
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                              place.writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                             : CU_MEM_ACCESS_FLAGS_PROT_READ};
    return check(cu.cuMemSetAccess((CUdeviceptr)place.at, place.bytes, &access, 1),
                 "open the allocation to the device", error);
}

/* Turns reserved addresses into exported memory. */
static bool export_and_map(CUmemGenericAllocationHandle handle, struct memory *memory,
                           struct error *error) {
    if (!check(cu.cuMemExportToShareableHandle(&memory->fd, handle,
                                               CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
               "export memory", error))
        return false;
    if (!check(cu.cuMemMap((CUdeviceptr)memory->data, memory->bytes, 0, handle, 0), "map memory",
               error)) {
        close(memory->fd);
        return false;
    }
    memory->kind = MEMORY_EXPORTED;
    return true;
}

bool vmm_allocate(int ordinal, uint64_t bytes, struct memory *memory, struct error *error) {
    const CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                            {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}};
    CUmemGenericAllocationHandle handle;
    if (!vmm_reserve(bytes, memory, error) ||
        !check(cu.cuMemCreate(&handle, bytes, &properties, 0), "allocate", error))
        return false;
    bool ok = export_and_map(handle, memory, error);
    cu.cuMemRelease(handle); /* the mapping and the descriptor hold it now */
    return ok &&
           grant_access(ordinal, (struct vmm_place){memory->data, bytes, .writable = true}, error);
}

/* The driver maps an allocation only whole, so it is the driver that vouches for its size. */
static bool map_imported(int ordinal, CUmemGenericAllocationHandle handle, struct vmm_place place,
                         struct memory *memory, struct error *error) {
    CUmemAllocationProp properties = {0};
    if (!check(cu.cuMemGetAllocationPropertiesFromHandle(&properties, handle),
               "inspect the allocation", error))
        return false;
    if (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        properties.location.id != ordinal)
        return fail(error, BSK_WRONG_DEVICE, "the memory is on another device");
    if (properties.allocFlags.usage) /* a tile pool, whose pages may be missing */
        return fail(error, BSK_UNSUPPORTED, "the allocation is not plain memory");
    CUresult result = cu.cuMemMap((CUdeviceptr)place.at, place.bytes, 0, handle, 0);
    if (result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_INVALID_VALUE)
        return fail(error, BSK_INVALID,
                    "the allocation does not hold just the %" PRIu64
                    " bytes claimed, or its offset is misaligned",
                    place.bytes);
    if (!check(result, "map the allocation", error))
        return false;
    *memory = (struct memory){MEMORY_VMM, place.at, place.bytes, NULL};
    return grant_access(ordinal, place, error);
}

bool vmm_import(int ordinal, int fd, struct vmm_place place, struct memory *memory,
                struct error *error) {
    CUmemGenericAllocationHandle handle;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a descriptor that way.
    if (cu.cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd,
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
        return fail(error, BSK_INVALID, "the descriptor is not an exported CUDA allocation");
    bool ok = map_imported(ordinal, handle, place, memory, error);
    cu.cuMemRelease(handle); /* the mapping holds it now */
    return ok;
}

bool vmm_release(const struct memory *memory, struct error *error) {
    CUdeviceptr at = (CUdeviceptr)memory->data;
    if (memory->kind == MEMORY_EXPORTED)
        close(memory->fd);
    return (memory->kind == MEMORY_RESERVED ||
            check(cu.cuMemUnmap(at, memory->bytes), "unmap memory", error)) &&
           (memory->kind == MEMORY_VMM ||
            check(cu.cuMemAddressFree(at, memory->bytes), "release addresses", error));
}
