/* The element-wise passes around cuBLASLt, for jobs that it cannot run whole. */
#pragma once

#include "kernels/common/epilogue.h"
#include "kernels/common/gpu.h"

BEGIN_C_LINKAGE

extern const struct kernel_set dense_pass_kernels;

/* Copies 8- or 16-bit matrices between any strides. */
bool dense_gather(const struct gpu_context *context, struct matrix from, struct matrix to,
                  int64_t batch, int64_t rows, int64_t cols, struct error *error);

/* Runs the epilogue on F32 or I32 sums. Without data, the sums are zero. */
bool dense_finish(const struct gpu_context *context, struct matrix sums, const struct epilogue *out,
                  int64_t batch, struct error *error);

END_C_LINKAGE
