/* A dense GEMM as one cuBLASLt call. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/ops/gemm/gemm.h"

#include <cublasLt.h>

enum { CUBLAS_WORKSPACE_BYTES = 32 << 20 }; /* the most that an algorithm may need */

bool cublas_start(struct gpu *gpu, struct error *error);
bool cublas_warm(const struct gpu_context *context, struct error *error);
void cublas_stop(struct gpu *gpu);

/* A product of 8-bit types gives just its sums, in this type. */
static inline bsk_dtype cublas_sum_type(bsk_dtype dtype) {
    return dtype == BSK_I8 ? BSK_I32 : BSK_F32;
}

/* True if cuBLASLt can address a matrix with these strides. */
bool cublas_addresses(const struct matrix *matrix, int64_t rows, int64_t cols);

/*
 * Chooses an algorithm for all of `gemm`, or returns false if cuBLASLt has none. If `divisible`,
 * the algorithm gives the same bits on any box of whole panels.
 */
bool cublas_choose(const struct gpu_context *context, const struct gemm *gemm, bool divisible,
                   cublasLtMatmulHeuristicResult_t *choice);

/* `workspace` has the choice's workspaceSize. */
bool cublas_launch(const struct gpu_context *context, const struct gemm *gemm,
                   const cublasLtMatmulHeuristicResult_t *choice, char *workspace,
                   struct error *error);
