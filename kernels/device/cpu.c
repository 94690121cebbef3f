/* The cpu backend, for development and tests. A launch runs to its end on the launch thread. */
#include "kernels/device/cpu.h"

#include "base/clock.h"
#include "kernels/device/memfd.h"
#include "kernels/ops/op_table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct cpu_device {
    struct backend_device base;
    int64_t launch_ns[BACKEND_SLOTS];
    struct kernel_status statuses[BACKEND_SLOTS];
};

static struct cpu_device *cpu_of(struct backend_device *device) {
    return CONTAINER_OF(device, struct cpu_device, base);
}

static void cpu_close(struct backend_device *device) {
    free(cpu_of(device));
}

static bool cpu_allocate(struct backend_device *device, uint64_t bytes, struct memory *memory,
                         struct error *error) {
    char *data = bytes < device->memory_bytes ? malloc(bytes) : NULL;
    if (!data)
        return fail(error, BSK_NO_MEMORY, "%s has no room for %" PRIu64 " bytes", device->uuid,
                    bytes);
    *memory = (struct memory){MEMORY_OWNED, data, bytes, NULL};
    return true;
}

static bool cpu_upload(struct backend_device *device, char *to, const void *from, size_t bytes,
                       struct error *error) {
    (void)device;
    (void)error;
    memcpy(to, from, bytes);
    return true;
}

static bool cpu_import_host(struct backend_device *device, int memfd, uint64_t bytes,
                            struct memory *memory, struct error *error) {
    (void)device;
    return memfd_map(memfd, NULL, bytes, PROT_READ | PROT_WRITE, memory, error);
}

static bool cpu_import_ipc(struct backend_device *device, const void *handle, struct memory *memory,
                           struct error *error) {
    (void)handle;
    (void)memory;
    return fail(error, BSK_UNSUPPORTED, "%s takes host memory only", device->uuid);
}

static void *map_nothing(char *at, uint64_t bytes) {
    return mmap(at, bytes, PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

static bool cpu_reserve(struct backend_device *device, uint64_t bytes, struct memory *memory,
                        struct error *error) {
    (void)device;
    void *data = map_nothing(NULL, bytes);
    if (data == MAP_FAILED)
        return fail_errno(error, "cannot reserve %" PRIu64 " bytes of addresses", bytes);
    *memory = (struct memory){MEMORY_RESERVED, data, bytes, data};
    return true;
}

static bool cpu_import_vmm(struct backend_device *device, int fd, char *at, uint64_t bytes,
                           struct memory *memory, struct error *error) {
    (void)device;
    if (!memfd_map(fd, at, bytes, PROT_READ | PROT_WRITE, memory, error))
        return false;
    memory->kind = MEMORY_VMM;
    return true;
}

static bool cpu_release(struct backend_device *device, const struct memory *memory,
                        struct error *error) {
    (void)device;
    (void)error;
    if (memory->kind == MEMORY_OWNED)
        free(memory->data);
    else if (memory->kind == MEMORY_VMM)
        map_nothing(memory->data, memory->bytes);
    else
        memfd_unmap(memory);
    return true;
}

static bool cpu_launch(struct backend_device *device, const struct device_launch *queued,
                       struct error *error) {
    (void)error;
    struct cpu_device *cpu = cpu_of(device);
    int64_t start = clock_now();
    launch_on_cpu(&queued->launch, &cpu->statuses[queued->slot]);
    cpu->launch_ns[queued->slot] = clock_now() - start;
    return true;
}

static enum launch_state cpu_poll(struct backend_device *device, const struct device_launch *queued,
                                  struct launch_result *result) {
    const struct kernel_status *status = &cpu_of(device)->statuses[queued->slot];
    result->ns = cpu_of(device)->launch_ns[queued->slot];
    result->parts_left = status->parts_left;
    return launch_outcome(&queued->launch, status, &result->error) ? LAUNCH_SUCCEEDED
                                                                   : LAUNCH_FAILED;
}

static const struct backend cpu_backend = {
    .name = "cpu",
    .close = cpu_close,
    .allocate = cpu_allocate,
    .upload = cpu_upload,
    .import_host = cpu_import_host,
    .import_ipc = cpu_import_ipc,
    .reserve = cpu_reserve,
    .import_vmm = cpu_import_vmm,
    .release = cpu_release,
    .launch = cpu_launch,
    .poll = cpu_poll,
};

bool cpu_open(struct device_list *list, struct error *error) {
    struct cpu_device *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return fail_no_memory(error);
    cpu->base = (struct backend_device){
        .backend = &cpu_backend,
        .uuid = "cpu",
        .name = "cpu",
        .card.fp8 = true,
        .speed = {.flops_per_ns = 16, .bytes_per_ns = 16, .host_slowdown = 1},
        .memory_bytes = (uint64_t)(sysconf(_SC_PHYS_PAGES) * getpagesize()),
    };
    int others = 0;
    for (size_t i = 0; i < list->count; i++)
        others += list->devices[i]->backend == &cpu_backend;
    if (others)
        snprintf(cpu->base.uuid, sizeof cpu->base.uuid, "cpu-%d", others);
    list->devices[list->count++] = &cpu->base;
    return true;
}
