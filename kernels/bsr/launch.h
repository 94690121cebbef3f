/* The block-sparse kernels. Each set holds F16 then BF16, each with x plain then transposed. */
#pragma once

#include "kernels/common/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

extern const struct kernel_set bsr_sm90_kernels, bsr_sm80_kernels;

static inline const struct kernel *bsr_kernel_for(const struct kernel_set *set,
                                                  const struct matrix *x) {
    return &set->kernels[(x->dtype == BSK_BF16 ? 2 : 0) + (matrix_is_transposed(x) ? 1 : 0)];
}

/* Needs an aligned x with some depth. */
bool bsr_launch_sm90(const struct gpu *gpu, const struct gemm *gemm, struct range parts,
                     struct error *error);
bool bsr_launch_sm80(const struct gpu *gpu, const struct gemm *gemm, struct range parts,
                     struct error *error);

#ifdef __cplusplus
}
#endif
