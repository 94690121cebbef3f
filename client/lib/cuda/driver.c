#include "client/lib/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

enum { CU_OUT_OF_MEMORY = 2, CU_CAPTURE_RELAXED = 2 };

struct driver cu;

static void *_Atomic library;
static bool is_complete;

static void resolve(void) {
    is_complete = true;
#define RESOLVE(name, parameters)                                                                  \
    is_complete = is_complete && (*(void **)&cu.name = dlsym(library, #name));
    DRIVER_FUNCTIONS(RESOLVE)
}

/* It holds no lock of its own, which a fork() by another thread could leave held in the child. */
static bool load(int flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!library) {
        void *found = dlopen("libcuda.so.1", RTLD_NOW | flags);
        if (!found)
            return false;
        library = found;
    }
    pthread_once(&once, resolve);
    return is_complete;
}

bool driver_is_loaded(void) {
    return load(RTLD_NOLOAD);
}

bool driver_load(struct error *error) {
    return load(0) || fail(error, BSK_UNSUPPORTED,
                           "this needs the NVIDIA driver, libcuda.so.1, for CUDA 12 or later");
}

bool driver_check(int result, const char *action, struct error *error) {
    const char *cause = NULL;
    if (!result)
        return true;
    cu.cuGetErrorString(result, &cause);
    return fail(error, result == CU_OUT_OF_MEMORY ? BSK_NO_MEMORY : BSK_SYSTEM, "cannot %s: %s",
                action, cause ? cause : "unknown CUDA error");
}

bool driver_device_uuid(int ordinal, char uuid[UUID_TEXT_BYTES], struct error *error) {
    uint8_t bytes[16];
    if (!driver_check(cu.cuDeviceGetUuid_v2(bytes, ordinal), "identify the device", error))
        return false;
    uuid_text(bytes, uuid);
    return true;
}

bool driver_find_device(const char *uuid, int *ordinal, struct error *error) {
    int count;
    if (!driver_load(error) || !driver_check(cu.cuInit(0), "start CUDA", error) ||
        !driver_check(cu.cuDeviceGetCount(&count), "count the devices", error))
        return false;
    for (*ordinal = 0; *ordinal < count; ++*ordinal) {
        char candidate[UUID_TEXT_BYTES];
        if (driver_device_uuid(*ordinal, candidate, error) && !strcmp(candidate, uuid))
            return true;
    }
    return fail(error, BSK_WRONG_DEVICE, "this process cannot see %s; check CUDA_VISIBLE_DEVICES",
                uuid);
}

void driver_current_device(char uuid[UUID_TEXT_BYTES]) {
    int ordinal;
    struct error ignored;
    if (driver_is_loaded() && !cu.cuCtxGetDevice(&ordinal))
        driver_device_uuid(ordinal, uuid, &ignored);
}

bool driver_enter(void *context, int ordinal, struct context_guard *guard, struct error *error) {
    *guard = (struct context_guard){context, CU_CAPTURE_RELAXED};
    if ((!context && !driver_check(cu.cuDevicePrimaryCtxRetain(&guard->context, ordinal),
                                   "start a CUDA context", error)) ||
        !driver_check(cu.cuCtxPushCurrent_v2(guard->context), "enter a CUDA context", error))
        return false;
    cu.cuThreadExchangeStreamCaptureMode(&guard->capture_mode);
    return true;
}

void driver_leave(struct context_guard *guard) {
    cu.cuThreadExchangeStreamCaptureMode(&guard->capture_mode);
    cu.cuCtxPopCurrent_v2(&guard->context);
}
