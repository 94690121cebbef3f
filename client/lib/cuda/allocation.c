#include "client/lib/cuda/allocation.h"

#include "base/macros.h"
#include "client/lib/cuda/driver.h"

enum {
    CU_POINTER_CONTEXT = 1,
    CU_POINTER_MEMORY_TYPE = 2,
    CU_POINTER_BUFFER_ID = 7,
    CU_POINTER_DEVICE_ORDINAL = 9,
    CU_POINTER_RANGE_START = 11,
    CU_POINTER_RANGE_SIZE = 12,
    CU_POINTER_IS_MAPPED = 13,
    CU_POINTER_BLOCK_ID = 20,
};
enum {
    CU_MEMORY_DEVICE = 2,
    CU_PINNED = 1,
    CU_ON_DEVICE = 1,
    CU_BY_DESCRIPTOR = 1,
    CU_BY_FABRIC = 8,
    CU_READ_WRITE = 3
};

/* For memory from cuMemMap(), `base` and `bytes` are its whole reservation's. */
static bool query(const void *pointer, struct allocation *found) {
    static const int which[] = {CU_POINTER_MEMORY_TYPE, CU_POINTER_IS_MAPPED,
                                CU_POINTER_RANGE_START, CU_POINTER_RANGE_SIZE,
                                CU_POINTER_BUFFER_ID,   CU_POINTER_BLOCK_ID,
                                CU_POINTER_CONTEXT,     CU_POINTER_DEVICE_ORDINAL};
    unsigned type = 0;
    unsigned mapped = 0;
    *found = (struct allocation){0};
    void *values[] = {&type,      &mapped,          (void *)&found->base,    &found->bytes,
                      &found->id, &found->block_id, (void *)&found->context, &found->ordinal};
    return driver_is_loaded() &&
           !cu.cuPointerGetAttributes(COUNT_OF(which), which, values, pointer) &&
           type == CU_MEMORY_DEVICE && mapped;
}

bool allocation_find(const void *pointer, struct allocation *allocation) {
    struct context_guard guard;
    struct error ignored;
    uint64_t handle;
    if (!query(pointer, allocation) ||
        !driver_enter(allocation->context, allocation->ordinal, &guard, &ignored))
        return false;
    if (!cu.cuMemRetainAllocationHandle(&handle, (void *)pointer)) {
        cu.cuMemRelease(handle);
        allocation->reservation = allocation->base;
        allocation->reservation_bytes = allocation->bytes;
        cu.cuMemGetAddressRange_v2(&allocation->base, &allocation->bytes, pointer);
    }
    driver_leave(&guard);
    return true;
}

bool allocation_is_live(const struct allocation *allocation) {
    struct allocation now;
    return query(allocation->base, &now) && now.id == allocation->id &&
           now.block_id == allocation->block_id;
}

static bool export_descriptor(char *base, int *fd, struct error *error) {
    uint64_t handle;
    struct cu_allocation_properties properties = {0};
    int result = cu.cuMemRetainAllocationHandle(&handle, base);
    if (!result) {
        cu.cuMemGetAllocationPropertiesFromHandle(&properties, handle);
        result = cu.cuMemExportToShareableHandle(fd, handle, CU_BY_DESCRIPTOR, 0);
        cu.cuMemRelease(handle);
    }
    if (result && properties.handle_types == CU_BY_FABRIC)
        return fail(error, BSK_UNSUPPORTED,
                    "this memory has a fabric handle, as PyTorch's expandable segments do on a "
                    "host with IMEX, but bsk needs a POSIX file descriptor; in PyTorch, set "
                    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False");
    return driver_check(
        result, "share this memory (cuMemCreate must request a POSIX file descriptor handle)",
        error);
}

static bool export_handle(char *base, void *handle, struct error *error) {
    return driver_check(
        cu.cuIpcGetMemHandle(handle, base),
        "share this memory (cudaMalloc's can be shared; managed and pool memory cannot)", error);
}

bool allocation_export(const struct allocation *allocation, struct export *export,
                       struct error *error) {
    struct context_guard guard;
    export->fd = -1;
    if (!driver_device_uuid(allocation->ordinal, export->device, error) ||
        !driver_enter(allocation->context, allocation->ordinal, &guard, error))
        return false;
    bool ok = allocation->reservation ? export_descriptor(allocation->base, &export->fd, error)
                                      : export_handle(allocation->base, export->handle, error);
    driver_leave(&guard);
    if (!ok)
        error->code = BSK_UNSUPPORTED;
    return ok;
}

bool allocation_copy(const struct allocation *allocation, void *to, const void *from, size_t bytes,
                     struct error *error) {
    struct context_guard guard;
    if (!driver_enter(allocation->context, allocation->ordinal, &guard, error))
        return false;
    int result = cu.cuMemcpy(to, from, bytes);
    driver_leave(&guard);
    return driver_check(result, "copy from the device", error) &&
           allocation_await_writes(allocation, error);
}

bool allocation_await_writes(const struct allocation *allocation, struct error *error) {
    struct context_guard guard;
    if (!driver_enter(allocation->context, allocation->ordinal, &guard, error))
        return false;
    int result = cu.cuStreamSynchronize(NULL);
    driver_leave(&guard);
    return driver_check(result, "wait for the default stream", error);
}

static int map(char *base, size_t bytes, const struct cu_allocation_properties *properties) {
    uint64_t handle;
    int result = cu.cuMemCreate(&handle, bytes, properties, 0);
    if (result)
        return result;
    result = cu.cuMemMap(base, bytes, 0, handle, 0);
    cu.cuMemRelease(handle); /* the mapping holds it now */
    if (result)
        return result;
    result =
        cu.cuMemSetAccess(base, bytes, &(struct cu_access){properties->location, CU_READ_WRITE}, 1);
    if (result)
        cu.cuMemUnmap(base, bytes);
    return result;
}

static int reserve_and_map(int ordinal, size_t bytes, char **base) {
    const struct cu_allocation_properties properties = {
        CU_PINNED, CU_BY_DESCRIPTOR, {CU_ON_DEVICE, ordinal}};
    size_t page;
    int result = cu.cuMemGetAllocationGranularity(&page, &properties, 0);
    if (result)
        return result;
    bytes = (size_t)round_up((int64_t)bytes, (int64_t)page);
    result = cu.cuMemAddressReserve(base, bytes, 0, NULL, 0);
    if (result)
        return result;
    result = map(*base, bytes, &properties);
    if (result)
        cu.cuMemAddressFree(*base, bytes);
    return result;
}

bool allocation_create(const char *uuid, size_t bytes, struct allocation *allocation,
                       struct error *error) {
    struct context_guard guard;
    int ordinal;
    char *base = NULL;
    if (bytes >> 47)
        return fail(error, BSK_NO_MEMORY, "cannot allocate %zu bytes of device memory", bytes);
    if (!driver_find_device(uuid, &ordinal, error) || !driver_enter(NULL, ordinal, &guard, error))
        return false;
    int result = reserve_and_map(ordinal, bytes, &base);
    driver_leave(&guard);
    return driver_check(result, "allocate device memory", error) &&
           (allocation_find(base, allocation) ||
            fail(error, BSK_SYSTEM, "CUDA lost an allocation"));
}

void allocation_free(const struct allocation *allocation) {
    struct context_guard guard;
    struct error ignored;
    if (!driver_enter(allocation->context, allocation->ordinal, &guard, &ignored))
        return;
    cu.cuCtxSynchronize();
    cu.cuMemUnmap(allocation->base, allocation->bytes);
    cu.cuMemAddressFree(allocation->base, allocation->bytes);
    driver_leave(&guard);
}
