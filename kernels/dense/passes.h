/* The element-wise passes around cuBLASLt, for jobs that it cannot run whole. */
#pragma once

#include "kernels/common/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

extern const struct kernel_set dense_pass_kernels;

/* Copies 8- or 16-bit matrices between any strides. */
bool dense_gather(const struct gpu *gpu, struct matrix from, struct matrix to, int64_t batch,
                  int64_t rows, int64_t cols, struct error *error);

/* Runs the epilogue on F32 or I32 sums. Without data, the sums are zero. */
bool dense_finish(const struct gpu *gpu, struct matrix sums, const struct epilogue *out,
                  int64_t batch, struct error *error);

#ifdef __cplusplus
}
#endif
