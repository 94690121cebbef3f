/* The table of library.h, which is all that the kernels' library exports. */
#include "kernels/direct/library.h"

#include "kernels/direct/jobs.h"
#include "kernels/direct/remap.h"
#include "kernels/formats/layout.h"

static bool open_device(const char *kernels, struct direct_device **device, struct error *error) {
    if (!strcmp(kernels, "cpu"))
        return direct_open_cpu(device, error);
#ifdef BSK_CUDA
    return direct_open_cuda(!strcmp(kernels, "portable"), device, error);
#else
    return fail(
        error, BSK_UNSUPPORTED,
        "this process's bsk was built without the CUDA Toolkit, so it has no kernels for a GPU");
#endif
}

static void wait_for_streams(struct direct_device *device) {
    if (device->backend->wait)
        device->backend->wait(device);
}

/* False if some graph is still alive. */
static bool trim_streams(struct direct_device *device) {
    return !device->backend->trim || device->backend->trim(device);
}

static bool close_device(struct direct_device *device) {
    wait_for_streams(device);
    if (!trim_streams(device))
        return false;
    mapped_weights_free(&device->weights);
    device->backend->close(device);
    return true;
}

static bool map(struct direct_device *device, const struct weight_export *export, int fd,
                struct error *error) {
    return mapped_weights_add(&device->weights, export, fd, device->card, error);
}

static bool retire(struct direct_device *device, uint64_t handle) {
    return mapped_weights_retire(&device->weights, handle);
}

static uint64_t trim(struct direct_device *device) {
    trim_streams(device);
    struct mapped_weight *weight = mapped_weights_take_unused(&device->weights);
    if (!weight)
        return 0;
    uint64_t handle = weight->handle;
    wait_for_streams(device);
    mapped_weights_unmap(&device->weights, weight);
    return handle;
}

static bool check(struct direct_device *device, struct error *error) {
    if (device->weights.is_damaged)
        return fail(error, BSK_SYSTEM,
                    "a remap failed halfway, so this connection's mapped weights cannot be "
                    "trusted; connect again");
    return !device->backend->check || device->backend->check(device, error);
}

const struct direct_library bsk_direct_library = {
    .layout = LAYOUT_VERSION,
    .open = open_device,
    .close = close_device,
    .map = map,
    .remap = direct_remap,
    .retire = retire,
    .trim = trim,
    .has_weights_for = direct_has_weights_for,
    .enqueue = direct_enqueue,
    .check = check,
};
