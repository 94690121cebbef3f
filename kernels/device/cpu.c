/* The cpu backend, for development and tests. A launch runs to its end on the launch thread. */
#include "kernels/device/cpu.h"

#include "base/clock.h"
#include "base/memfd.h"
#include "kernels/device/checksum.h"
#include "kernels/device/memfd.h"
#include "kernels/ops/op_table.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct cpu_device {
    struct backend_device base;
    int64_t launch_ns[BACKEND_SLOTS];
    struct kernel_status statuses[BACKEND_SLOTS][SEGMENT_MOST_JOBS * MERGED_JOBS];
};

static struct cpu_device *cpu_of(struct backend_device *device) {
    return CONTAINER_OF(device, struct cpu_device, base);
}

static void cpu_close(struct backend_device *device) {
    free(cpu_of(device));
}

static bool fail_as_full(const struct backend_device *device, uint64_t bytes, struct error *error) {
    return fail(error, BSK_NO_MEMORY, "%s has no room for %" PRIu64 " bytes", device->uuid, bytes);
}

static bool cpu_allocate(struct backend_device *device, uint64_t bytes, struct memory *memory,
                         struct error *error) {
    char *data = bytes < device->memory_bytes ? malloc(bytes) : NULL;
    if (!data)
        return fail_as_full(device, bytes, error);
    *memory = (struct memory){MEMORY_OWNED, data, bytes, NULL};
    return true;
}

/* After the seal, only the mapping that is made here can write. */
static bool cpu_allocate_exported(struct backend_device *device, uint64_t bytes, uint64_t used,
                                  struct memory *memory, struct error *error) {
    (void)used;
    int fd;
    char *data;
    if (bytes >= device->memory_bytes)
        return fail_as_full(device, bytes, error);
    if (!memfd_allocate(bytes, &fd, &data, error))
        return false;
    *memory = (struct memory){MEMORY_EXPORTED, data, bytes, data, fd};
    return !fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) ||
           fail_errno(error, "cannot seal a weight's memory, which takes Linux 5.1");
}

static bool cpu_import_exported(struct backend_device *device, int fd, uint64_t bytes,
                                struct memory *memory, struct error *error) {
    (void)device;
    return memfd_map(fd, NULL, bytes, PROT_READ, memory, error) &&
           memory_make_exported(memory, fd, error);
}

static bool cpu_checksum(struct backend_device *device, const char *data, uint64_t bytes,
                         uint64_t key, uint64_t *sum, struct error *error) {
    (void)device;
    (void)error;
    *sum = checksum_on_host(data, bytes, key);
    return true;
}

static bool cpu_download(struct backend_device *device, void *to, const char *from, size_t bytes,
                         struct error *error) {
    (void)device;
    (void)error;
    memcpy(to, from, bytes);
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
    if (memory->kind == MEMORY_EXPORTED)
        close(memory->fd);
    if (memory->kind == MEMORY_OWNED)
        free(memory->data);
    else if (memory->kind == MEMORY_VMM)
        map_nothing(memory->data, memory->bytes);
    else
        memfd_unmap(memory);
    return true;
}

/* It leaves out the jobs of the runs that have failed, and marks those that fail now. */
static void run_one(struct launch launch, bool failed[MERGED_JOBS],
                    struct kernel_status *statuses) {
    struct launch live = {.parts = launch.parts};
    struct kernel_status found[MERGED_JOBS];
    for (int i = 0; i < launch.count; i++)
        if (!failed[i])
            live.jobs[live.count++] = launch.jobs[i];
    if (live.count)
        launch_on_cpu(&live, found);
    for (int i = 0, next = 0; i < launch.count; i++) {
        statuses[i] = failed[i] ? (struct kernel_status){0} : found[next++];
        failed[i] |= statuses[i].fault.kind != FAULT_NONE;
    }
}

/* The caller polls before it launches again, so a failure need not outlast this call. */
static int cpu_launch(struct backend_device *device, const struct device_launch *queued,
                      struct error *error) {
    (void)error;
    struct cpu_device *cpu = cpu_of(device);
    bool failed[MERGED_JOBS] = {0};
    int64_t start = clock_now();
    for (int i = 0; i < queued->length; i++)
        run_one(device_launch_at(queued, i), failed,
                &cpu->statuses[queued->slot][i * queued->launch.count]);
    cpu->launch_ns[queued->slot] = clock_now() - start;
    return queued->length;
}

static enum launch_state cpu_poll(struct backend_device *device, const struct device_launch *queued,
                                  struct launch_result *result) {
    result->ns = cpu_of(device)->launch_ns[queued->slot];
    result->statuses = cpu_of(device)->statuses[queued->slot];
    return LAUNCH_SUCCEEDED;
}

static const struct backend cpu_backend = {
    .name = "cpu",
    .close = cpu_close,
    .allocate = cpu_allocate,
    .allocate_exported = cpu_allocate_exported,
    .import_exported = cpu_import_exported,
    .checksum = cpu_checksum,
    .download = cpu_download,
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
        .card = CPU_CARD,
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
