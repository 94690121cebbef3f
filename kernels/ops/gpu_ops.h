/* Runs checked jobs on a GPU: on any stream, with the caller's scratch memory. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/ops/op_table.h"

/*
 * For the current device. It loads the kernels of every operation in the table. `portable` rules
 * out the Hopper kernels. Even on failure, gpu_stop() must follow.
 */
bool gpu_start(struct gpu *gpu, bool portable, struct error *error);
void gpu_stop(struct gpu *gpu);

/* Afterwards, for an operation that is not in the table. */
bool gpu_start_op(struct gpu *gpu, const struct op *op, struct error *error);

/* Loads cuBLASLt's common kernels, which would otherwise load on first use. They take much memory.
 */
bool gpu_warm(const struct gpu_context *context, struct error *error);

/* Each job has a status, in pinned host memory. Kernels write it only to report something. */
bool launch_on_gpu(const struct gpu_context *context, const struct launch *launch,
                   struct kernel_status *status, struct error *error);
