/* A device, behind one table of functions. There are two tables: cuda and cpu. */
#pragma once

#include "kernels/kernels.h"
#include "proto/protocol.h"

enum job_kind { JOB_PACKED, JOB_DENSE, JOB_QUANTISE, JOB_ROWWISE, JOB_MLA_APPEND, JOB_MLA_DECODE };

/* A checked operation, with every address resolved. */
struct job {
    enum job_kind kind;
    int64_t parts;   /* 0: there is nothing to do */
    size_t number;   /* as its client counts them */
    bool may_fault;  /* it reads indices from the client's memory, so it can fail as it runs */
    bool on_host;    /* some operand lies in host memory */
    uint64_t cohort; /* if it starts a step: its weight's id */
    struct cost cost;
    union {
        struct gemm gemm;
        struct quantise quantise;
        struct rowwise rowwise;
        struct mla_append append;
        struct mla_decode decode;
    };
};

enum memory_kind {
    MEMORY_NONE,
    MEMORY_OWNED,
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
};

enum { BACKEND_SLOTS = 4, BACKEND_MAX_DEVICES = 64 };

struct launch {
    int slot;                            /* tracks it until poll() reports its end */
    const struct job *jobs[MERGED_JOBS]; /* several only if they can share a launch */
    int count;
    struct range parts;
    bool timed;
};

/* Copies its jobs' products, and returns their count. */
static inline int launch_gemms(const struct launch *launch, struct gemm gemms[MERGED_JOBS]) {
    for (int i = 0; i < launch->count; i++)
        gemms[i] = launch->jobs[i]->gemm;
    return launch->count;
}

enum launch_state { LAUNCH_RUNNING, LAUNCH_SUCCEEDED, LAUNCH_FAILED };

/* How a launch ended. */
struct landing {
    int64_t ns;         /* if it was timed */
    int64_t parts_left; /* at the end of its range: a decode may stop early */
    struct error error;
};

/* A device at its very best. */
struct speed {
    double flops_per_ns, bytes_per_ns;
    double host_slowdown; /* with an operand in host memory */
    bool waves;           /* it needs a whole wave of parts to be busy */
};

struct backend_device {
    const struct backend *backend;
    char uuid[PROTOCOL_UUID_BYTES];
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
     * Any thread may call these. None waits for a launch, so none can undo its work: an import
     * that fails may have set `memory` all the same, for release().
     */
    bool (*allocate)(struct backend_device *device, uint64_t bytes, struct memory *memory,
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
    void (*release)(struct backend_device *device, const struct memory *memory);

    /* Launches run in order. Even one that fails takes its slot: part of it may be running. */
    bool (*launch)(struct backend_device *device, const struct launch *launch, struct error *error);

    enum launch_state (*poll)(struct backend_device *device, const struct launch *launch,
                              struct landing *landing);
};

static inline const char *backend_kernels(const struct backend_device *device) {
    return device->card.hopper                    ? "hopper"
           : strcmp(device->backend->name, "cpu") ? "portable"
                                                  : "cpu";
}

/* For poll(), once a launch has ended. */
enum launch_state backend_land(const struct launch *launch, struct findings findings,
                               struct landing *landing);

struct device_list {
    struct backend_device *devices[BACKEND_MAX_DEVICES];
    size_t count;
};

/* `selection` is as --device takes it. `portable` rules out the Hopper kernels. */
bool backend_open(const char *selection, bool portable, struct device_list *list,
                  struct error *error);

void backend_close_all(struct device_list *list);

/* For backend_open(). Each appends to `list`; `name` is "all", a number or a UUID. */
bool cpu_open(struct device_list *list, struct error *error);
bool cuda_open(const char *name, bool portable, struct device_list *list, struct error *error);
