/* An operation's table entry: its signature, its check, and the functions that run it. */
#pragma once

#include "kernels/common/status.h"
#include "kernels/formats/weight.h"
#include "kernels/ops/job.h"
#include "kernels/ops/signature.h"

/* What a weight handle stands for. */
struct bound_weight {
    const struct packed_weight *packed; /* which must outlive the job */
    const struct tuning *tuning;
    uint64_t id;
};

/* What a check needs from its caller. */
struct check_context {
    struct card card;
    bool (*find_weight)(struct check_context *context, bsk_weight handle,
                        struct bound_weight *weight, struct error *error);
};

struct gpu;

struct op {
    const struct signature *signature;
    const char *label;           /* for profilers */
    const char *capabilities[4]; /* that a daemon with it announces, beside its name */

    /* What the signature says has been checked. This does the rest, and fills in a zeroed job. */
    bool (*check)(const bsk_job *given, struct check_context *context, struct job *job,
                  struct error *error);

    /*
     * These get at least one part, and a status for each job, which for launch() the GPU can write.
     */
    void (*run_cpu)(const struct launch *launch, struct kernel_status *status);
    bool (*launch)(const struct gpu_context *context, const struct launch *launch,
                   struct kernel_status *status, struct error *error);

    const struct kernel_set *const *kernels; /* that it launches, and then NULL */

    /* Optional: what gpu_start(), gpu_warm() and gpu_stop() do for it. */
    bool (*start)(struct gpu *gpu, struct error *error);
    bool (*warm)(const struct gpu_context *context, struct error *error);
    void (*stop)(struct gpu *gpu);
};

/* For the members of a struct op that a build without CUDA lacks. */
#ifdef BSK_CUDA
#define WITH_CUDA(...) __VA_ARGS__
#else
#define WITH_CUDA(...)
#endif
#define KERNEL_SETS(...) ((const struct kernel_set *const[]){__VA_ARGS__, NULL})
