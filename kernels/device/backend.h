/* A device, behind one table of functions. There are two tables: cuda and cpu. */
#pragma once

#include "base/descriptor.h"
#include "base/uuid.h"
#include "kernels/common/status.h"
#include "kernels/ops/job.h"

enum memory_kind {
    MEMORY_NONE,
    MEMORY_OWNED,
    MEMORY_EXPORTED,
    MEMORY_HOST,
    MEMORY_CUDA_IPC,
    MEMORY_RESERVED,
    MEMORY_VMM
};

struct memory {
    enum memory_kind kind;
    char *data; /* as the device addresses it */
    uint64_t bytes;
    void *mapping; /* MEMORY_HOST: as the daemon addresses it */
    int fd;        /* MEMORY_EXPORTED: with which another process can map it */
};

/* For memory that was mapped from `fd`: gives it a copy of that, to export. */
static inline bool memory_make_exported(struct memory *memory, int fd, struct error *error) {
    memory->kind = MEMORY_EXPORTED;
    return descriptor_copy(fd, &memory->fd, error);
}

enum { BACKEND_PAGE_BYTES = 2 << 20 };
enum { BACKEND_SLOTS = 4, BACKEND_MAX_DEVICES = 64, BACKEND_IPC_HANDLE_BYTES = 64 };

enum { SEGMENT_MOST_JOBS = 512, BACKEND_FLAGS = BACKEND_SLOTS * MERGED_JOBS };

/* A launch, and then those of the jobs that follow its own in their arrays, each of them whole. */
struct device_launch {
    struct launch launch;
    int length; /* the launches in all */
    int slot;   /* tracks it until poll() reports its end */
    bool timed;

    /* Each run has a flag, for kernel_status.run_failed. The mask's are cleared first. */
    int flags[MERGED_JOBS];
    uint64_t flags_to_clear;

    /* With the same ids, the same addresses hold the same jobs. */
    uint64_t runs[MERGED_JOBS];
    bool recurs;    /* each of those has run before */
    bool may_stall; /* for a few milliseconds, if later launches gain by it */
};

static inline struct launch device_launch_at(const struct device_launch *queued, int index) {
    struct launch launch = queued->launch;
    for (int i = 0; i < launch.count; i++)
        launch.jobs[i] += index;
    if (index)
        launch.parts = (struct range){0, launch.jobs[0]->parts};
    return launch;
}

enum launch_state { LAUNCH_RUNNING, LAUNCH_SUCCEEDED, LAUNCH_FAILED };

/* How a launch ended. */
struct launch_result {
    int64_t ns; /* if it was timed */
    /* For each launch, one for each job. A job may have met a bad index in a launch that succeeded.
     */
    const struct kernel_status *statuses;
    struct error error;
};

/* A device's peak speed. */
struct speed {
    double flops_per_ns, bytes_per_ns;
    double host_slowdown; /* with an operand in host memory */
    bool waves;           /* it needs a whole wave of parts to be busy */
};

struct backend_device {
    const struct backend *backend;
    char uuid[UUID_TEXT_BYTES];
    char name[96];
    struct card card;
    uint64_t memory_bytes;
    struct speed speed;
    bool mps;
};

struct backend {
    const char *name;
    void (*close)(struct backend_device *device);

    /*
     * Any thread may call these. None waits for a launch, so none can undo its work: one
     * that fails may have set `memory` all the same, for release().
     */
    bool (*allocate)(struct backend_device *device, uint64_t bytes, struct memory *memory,
                     struct error *error);
    /* `bytes` is whole pages. The caller will write the first `used`, and the rest are zeros. */
    bool (*allocate_exported)(struct backend_device *device, uint64_t bytes, uint64_t used,
                              struct memory *memory, struct error *error);
    /* Maps, to be read, what an earlier daemon exported. It makes its own copy of `fd`. */
    bool (*import_exported)(struct backend_device *device, int fd, uint64_t bytes,
                            struct memory *memory, struct error *error);
    /* As in checksum.h. `data` and `bytes` are multiples of CHECKSUM_UNIT. */
    bool (*checksum)(struct backend_device *device, const char *data, uint64_t bytes, uint64_t key,
                     uint64_t *sum, struct error *error);
    bool (*download)(struct backend_device *device, void *to, const char *from, size_t bytes,
                     struct error *error);
    bool (*upload)(struct backend_device *device, char *to, const void *from, size_t bytes,
                   struct error *error);
    bool (*import_host)(struct backend_device *device, int memfd, uint64_t bytes,
                        struct memory *memory, struct error *error);
    bool (*import_ipc)(struct backend_device *device, const void *handle, struct memory *memory,
                       struct error *error);
    bool (*reserve)(struct backend_device *device, uint64_t bytes, struct memory *memory,
                    struct error *error);
    /* `at` is a free place in reserved memory. */
    bool (*import_vmm)(struct backend_device *device, int fd, char *at, uint64_t bytes,
                       struct memory *memory, struct error *error);

    /* Only the launch thread calls the rest. release() would wait for running launches. */
    bool (*release)(struct backend_device *device, const struct memory *memory,
                    struct error *error);

    /*
     * Launches run in order. This returns how many it has made, and sets `error` if that is not
     * all. It takes its slot even then, since some may be running.
     */
    int (*launch)(struct backend_device *device, const struct device_launch *queued,
                  struct error *error);

    enum launch_state (*poll)(struct backend_device *device, const struct device_launch *queued,
                              struct launch_result *result);
};

static inline const char *backend_kernels(const struct backend_device *device) {
    return device->card.hopper                    ? "hopper"
           : strcmp(device->backend->name, "cpu") ? "portable"
                                                  : "cpu";
}

struct device_list {
    struct backend_device *devices[BACKEND_MAX_DEVICES];
    size_t count;
};
