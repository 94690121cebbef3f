/* Copies the x of each merged product into one matrix. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/ops/gemm/gemm.h"

BEGIN_C_LINKAGE

extern const struct kernel_set stack_kernels;

/* The products have no batch. All rows are aligned, and are copied in whole 16 bytes. */
bool stack_x(const struct gpu_context *context, const struct gemm *gemms, int count,
             struct matrix to, struct error *error);

END_C_LINKAGE
