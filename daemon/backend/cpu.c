/* The cpu backend, for development and tests. A launch runs to its end on the launch thread. */
#include "base/clock.h"
#include "daemon/backend/memfd.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct cpu_device {
    struct backend_device base;
    int64_t launch_ns[BACKEND_SLOTS];
    struct fault faults[BACKEND_SLOTS];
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
    return memfd_map(memfd, bytes, PROT_READ | PROT_WRITE, memory, error);
}

static bool cpu_import_ipc(struct backend_device *device, const void *handle, struct memory *memory,
                           struct error *error) {
    (void)handle;
    (void)memory;
    return fail(error, BSK_UNSUPPORTED, "%s takes host memory only", device->uuid);
}

static void cpu_release(struct backend_device *device, const struct memory *memory) {
    (void)device;
    if (memory->kind == MEMORY_HOST)
        memfd_unmap(memory);
    else
        free(memory->data);
}

static bool cpu_launch(struct backend_device *device, const struct launch *launch,
                       struct error *error) {
    (void)error;
    const struct job *job = launch->job;
    struct fault *fault = &cpu_of(device)->faults[launch->slot];
    *fault = (struct fault){0};
    int64_t start = clock_now();
    switch (job->kind) {
    case JOB_BSR: bsr_run_cpu(&job->gemm, launch->parts); break;
    case JOB_DENSE: dense_run_cpu(&job->gemm, launch->parts); break;
    case JOB_MLA_APPEND: mla_append_cpu(&job->append, fault); break;
    case JOB_MLA_DECODE: mla_decode_cpu(&job->decode, fault); break;
    }
    cpu_of(device)->launch_ns[launch->slot] = clock_now() - start;
    return true;
}

static enum launch_state cpu_poll(struct backend_device *device, const struct launch *launch,
                                  int64_t *ns, struct error *error) {
    if (launch->timed)
        *ns = cpu_of(device)->launch_ns[launch->slot];
    return fault_check(&cpu_of(device)->faults[launch->slot], error) ? LAUNCH_SUCCEEDED
                                                                     : LAUNCH_FAILED;
}

static const struct backend cpu_backend = {
    .name = "cpu",
    .close = cpu_close,
    .allocate = cpu_allocate,
    .upload = cpu_upload,
    .import_host = cpu_import_host,
    .import_ipc = cpu_import_ipc,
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
        .kernels = "cpu",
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
