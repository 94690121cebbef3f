/* A device in direct mode, behind one table of functions. There are two tables: cuda and cpu. */
#pragma once

#include "kernels/direct/library.h"
#include "kernels/direct/weights.h"
#include "kernels/ops/job.h"

/* Checked jobs, with a reference to each weight that they use. */
struct direct_program {
    struct job *jobs;
    size_t count;
    struct table weights; /* by handle */
};

struct direct_device {
    const struct direct_backend *backend;
    struct card card;
    struct mapped_weights weights;
};

struct direct_backend {
    /* A graph takes references of its own to the weights. */
    bool (*launch)(struct direct_device *device, const struct direct_program *program,
                   const struct direct_stream *stream, struct error *error);
    void (*close)(struct direct_device *device);

    /* The rest are NULL for a device that runs jobs at once, in the process's own memory. */

    /* Fails unless the device can reach these bytes. */
    bool (*check_operand)(struct direct_device *device, const char *first, uint64_t bytes,
                          struct error *error);

    /* Fails if a kernel has met a bad index since the last call. */
    bool (*check)(struct direct_device *device, struct error *error);

    /* Releases what finished work has left. False if some graph is still alive. */
    bool (*trim)(struct direct_device *device);

    /* Waits for all that has been launched outside graphs. */
    void (*wait)(struct direct_device *device);

    /* Waits for all of the process's work there, whoever launched it. */
    bool (*wait_for_device)(struct error *error);
};

bool direct_open_cpu(struct direct_device **device, struct error *error);
bool direct_open_cuda(bool portable, struct direct_device **device, struct error *error);
