#include "kernels/device/open.h"

#include "kernels/device/cpu.h"
#include "kernels/device/cuda.h"

#include <stdlib.h>

static bool open_one(const char *name, bool portable, struct device_list *list,
                     struct error *error) {
    if (list->count == BACKEND_MAX_DEVICES)
        return fail(error, BSK_LIMIT, "one daemon serves at most %d devices", BACKEND_MAX_DEVICES);
    if (!strcmp(name, "cpu"))
        return cpu_open(list, error);
#ifdef BSK_CUDA
    return cuda_open(name, portable, list, error);
#else
    (void)portable;
    return fail(error, BSK_UNSUPPORTED,
                "this bskd was built without the CUDA Toolkit, so it serves only --device cpu");
#endif
}

void backend_close_all(struct device_list *list) {
    while (list->count) {
        struct backend_device *device = list->devices[--list->count];
        device->backend->close(device);
    }
}

bool backend_open(const char *selection, bool portable, struct device_list *list,
                  struct error *error) {
    char *names = strdup(selection);
    bool ok = names || fail_no_memory(error);
    *list = (struct device_list){0};
    for (char *rest = names; ok && rest;)
        ok = open_one(strsep(&rest, ","), portable, list, error);
    free(names);
    if (!ok)
        backend_close_all(list);
    return ok;
}
