/* Launches a GEMM on the GPU, with a kernel for packed weights or with cuBLASLt. */
#pragma once

#include "kernels/ops/op.h"

extern const struct kernel_set *const gemm_kernels[];

bool gemm_start(struct gpu *gpu, struct error *error);
bool gemm_warm(const struct gpu_context *context, struct error *error);
void gemm_stop(struct gpu *gpu);
bool gemm_launch(const struct gpu_context *context, const struct launch *launch,
                 struct kernel_status *status, struct error *error);
