#include "client/lib/driver.h"

#include "base/macros.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

/* From the driver's stable ABI, so that libbsk builds without the CUDA Toolkit. */
enum { CU_OUT_OF_MEMORY = 2, CU_MEMORY_DEVICE = 2 };
enum {
    CU_POINTER_CONTEXT = 1,
    CU_POINTER_MEMORY_TYPE = 2,
    CU_POINTER_BUFFER_ID = 7,
    CU_POINTER_DEVICE_ORDINAL = 9,
    CU_POINTER_RANGE_START = 11,
    CU_POINTER_RANGE_SIZE = 12,
};

#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuInit, (unsigned flags))                                                                    \
    X(cuGetErrorString, (int result, const char **text))                                           \
    X(cuDeviceGetCount, (int *count))                                                              \
    X(cuDeviceGetUuid_v2, (void *uuid, int device))                                                \
    X(cuDevicePrimaryCtxRetain, (void **context, int device))                                      \
    X(cuCtxGetDevice, (int *device))                                                               \
    X(cuCtxPushCurrent_v2, (void *context))                                                        \
    X(cuCtxPopCurrent_v2, (void **context))                                                        \
    X(cuPointerGetAttributes, (unsigned count, const int *which, void **values, const void *at))   \
    X(cuIpcGetMemHandle, (void *handle, void *base))                                               \
    X(cuMemAlloc_v2, (void **base, size_t bytes))                                                  \
    X(cuMemFree_v2, (void *base))                                                                  \
    X(cuMemcpyDtoH_v2, (void *to, const void *from, size_t bytes))

// NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators.
#define DECLARE(name, parameters) int(*name) parameters;
static struct {
    DRIVER_FUNCTIONS(DECLARE)
} cu;

static atomic_bool loaded;

static bool resolve(void *library) {
    bool complete = library != NULL;
#define RESOLVE(name, parameters)                                                                  \
    complete = complete && (*(void **)&cu.name = dlsym(library, #name));
    DRIVER_FUNCTIONS(RESOLVE)
    return complete;
}

/* With RTLD_NOLOAD it succeeds only if the program has loaded the driver itself. */
static bool load(int flags) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (loaded)
        return true;
    pthread_mutex_lock(&lock);
    if (!loaded)
        loaded = resolve(dlopen("libcuda.so.1", RTLD_NOW | flags));
    pthread_mutex_unlock(&lock);
    return loaded;
}

static bool check(int result, const char *action, struct error *error) {
    const char *cause = NULL;
    if (!result)
        return true;
    cu.cuGetErrorString(result, &cause);
    return fail(error, result == CU_OUT_OF_MEMORY ? BSK_NO_MEMORY : BSK_SYSTEM, "cannot %s: %s",
                action, cause ? cause : "unknown CUDA error");
}

static bool device_uuid(int ordinal, char uuid[PROTOCOL_UUID_BYTES], struct error *error) {
    uint8_t bytes[16];
    if (!check(cu.cuDeviceGetUuid_v2(bytes, ordinal), "identify the device", error))
        return false;
    protocol_uuid_text(bytes, uuid);
    return true;
}

/* Makes the allocation's context current, until leave(). */
static bool enter(const struct allocation *allocation, struct error *error) {
    void *context = allocation->context;
    return (context || check(cu.cuDevicePrimaryCtxRetain(&context, allocation->ordinal),
                             "start a CUDA context", error)) &&
           check(cu.cuCtxPushCurrent_v2(context), "enter a CUDA context", error);
}

static bool leave(int result, const char *action, struct error *error) {
    void *context;
    cu.cuCtxPopCurrent_v2(&context);
    return check(result, action, error);
}

bool driver_find(const void *pointer, struct allocation *allocation) {
    static const int which[] = {CU_POINTER_MEMORY_TYPE, CU_POINTER_RANGE_START,
                                CU_POINTER_RANGE_SIZE,  CU_POINTER_BUFFER_ID,
                                CU_POINTER_CONTEXT,     CU_POINTER_DEVICE_ORDINAL};
    unsigned type = 0;
    struct allocation found = {0};
    void *values[] = {&type,     (void *)&found.base,    &found.bytes,
                      &found.id, (void *)&found.context, &found.ordinal};
    if (!load(RTLD_NOLOAD) || cu.cuPointerGetAttributes(COUNT_OF(which), which, values, pointer) ||
        type != CU_MEMORY_DEVICE)
        return false;
    *allocation = found;
    return true;
}

void driver_current_device(char uuid[PROTOCOL_UUID_BYTES]) {
    int ordinal;
    struct error ignored;
    if (load(RTLD_NOLOAD) && !cu.cuCtxGetDevice(&ordinal))
        device_uuid(ordinal, uuid, &ignored);
}

bool driver_export(const struct allocation *allocation, char uuid[PROTOCOL_UUID_BYTES],
                   uint8_t handle[PROTOCOL_IPC_HANDLE_BYTES], struct error *error) {
    if (!device_uuid(allocation->ordinal, uuid, error) || !enter(allocation, error))
        return false;
    if (leave(cu.cuIpcGetMemHandle(handle, allocation->base),
              "share this memory (cudaMalloc's can be shared; managed and pool memory cannot)",
              error))
        return true;
    error->code = BSK_UNSUPPORTED;
    return false;
}

bool driver_download(const struct allocation *allocation, void *to, const void *from, size_t bytes,
                     struct error *error) {
    return enter(allocation, error) &&
           leave(cu.cuMemcpyDtoH_v2(to, from, bytes), "copy from the device", error);
}

static bool find_ordinal(const char *uuid, int *ordinal, struct error *error) {
    int count;
    if (!load(0))
        return fail(error, BSK_UNSUPPORTED, "device memory needs the NVIDIA driver, libcuda.so.1");
    if (!check(cu.cuInit(0), "start CUDA", error) ||
        !check(cu.cuDeviceGetCount(&count), "count the devices", error))
        return false;
    for (*ordinal = 0; *ordinal < count; ++*ordinal) {
        char candidate[PROTOCOL_UUID_BYTES];
        if (device_uuid(*ordinal, candidate, error) && !strcmp(candidate, uuid))
            return true;
    }
    return fail(error, BSK_WRONG_DEVICE, "this process cannot see %s; check CUDA_VISIBLE_DEVICES",
                uuid);
}

bool driver_allocate(const char *uuid, size_t bytes, struct allocation *allocation,
                     struct error *error) {
    struct allocation primary = {0};
    void *base;
    return find_ordinal(uuid, &primary.ordinal, error) && enter(&primary, error) &&
           leave(cu.cuMemAlloc_v2(&base, bytes), "allocate device memory", error) &&
           (driver_find(base, allocation) || fail(error, BSK_SYSTEM, "CUDA lost an allocation"));
}

void driver_free(const struct allocation *allocation) {
    struct error ignored;
    if (enter(allocation, &ignored))
        leave(cu.cuMemFree_v2(allocation->base), "free device memory", &ignored);
}
