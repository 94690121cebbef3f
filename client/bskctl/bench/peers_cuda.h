/* What the files that drive NVIDIA's libraries share.  */
#pragma once

#include "client/bskctl/bench/peers.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <library_types.h>

static inline cudaDataType cuda_type(bsk_dtype dtype) {
    return dtype == BSK_F16 ? CUDA_R_16F : dtype == BSK_BF16 ? CUDA_R_16BF : CUDA_R_32F;
}

static inline bool is_row_major(const bsk_tensor *matrix) {
    return matrix->stride[1] == 1 && matrix->stride[0] >= matrix->shape[1];
}

static inline int64_t leading_dimension(const bsk_tensor *matrix) {
    return matrix->stride[is_row_major(matrix) ? 0 : 1];
}

/* Kernel time, as timing.h defines it, of an action that launches on the default stream. */
bool time_in_process(const struct bench *bench, struct action launch, struct timing *timing,
                     struct error *error);

bool cublas_open(cublasHandle_t *handle, struct error *error);
bool cublas_gemm(cublasHandle_t handle, const bsk_gemm *gemm, struct error *error);

bool time_stream_rounds(const struct rounds *rounds, struct timing *timing, struct error *error);

bool cusparse_time_bsr(const struct bench *bench, const struct gemm_problem *problem,
                       struct timing *timing, struct error *error);
bool cusparse_time_blocked_ell(const struct bench *bench, const struct gemm_problem *problem,
                               struct timing *timing, struct error *error);
