/* Runs checked jobs on a GPU: on any stream, with the caller's scratch memory. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/ops/op_table.h"

/*
 * For the current device, with a context whose `gpu` is this one. It loads every kernel, and warms
 * cuBLASLt on that context. `portable` rules out the Hopper kernels. Even on failure, gpu_stop()
 * must follow.
 */
bool gpu_start(struct gpu *gpu, bool portable, const struct gpu_context *context,
               struct error *error);
void gpu_stop(struct gpu *gpu);

static inline struct card gpu_card(const struct gpu *gpu) {
    return (struct card){gpu->hopper, gpu->fp8};
}

/* `status` is pinned host memory, which stays this launch's until it has ended. */
bool launch_on_gpu(const struct gpu_context *context, const struct launch *launch,
                   struct kernel_status *status, struct error *error);
