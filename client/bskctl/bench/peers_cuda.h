/* What the files that drive NVIDIA's libraries share. */
#pragma once

#include "client/bskctl/bench/timing.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <library_types.h>

static inline cudaDataType cuda_type(bsk_dtype dtype) {
    static const cudaDataType types[] = {
        [BSK_F16] = CUDA_R_16F,      [BSK_BF16] = CUDA_R_16BF, [BSK_F32] = CUDA_R_32F,
        [BSK_E4M3] = CUDA_R_8F_E4M3, [BSK_I8] = CUDA_R_8I,     [BSK_I32] = CUDA_R_32I};
    return types[dtype];
}

/* A job's alpha and beta, in the type of its sums. */
struct scalars {
    cudaDataType type;
    union {
        float real;
        int32_t integer;
    } alpha, beta;
};

static inline struct scalars scalars_of(const bsk_gemm *job) {
    if (job->x.dtype == BSK_I8)
        return (struct scalars){
            CUDA_R_32I, {.integer = (int32_t)job->alpha}, {.integer = (int32_t)job->beta}};
    return (struct scalars){CUDA_R_32F, {job->alpha}, {job->beta}};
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

/* The problem's weight as a matrix on the device. A sparse one is filled out, in `filled`. */
bool dense_weight(const struct bench *bench, const struct gemm_problem *problem,
                  struct guarded_tensor *filled, bsk_tensor *w, struct error *error);

bool cublas_open(cublasHandle_t *handle, struct error *error);
bool cublas_gemm(cublasHandle_t handle, const bsk_gemm *gemm, struct error *error);

/* Opens the handle that time_in_process() and the next two use, on the default stream. */
bool cublas_open_default(struct error *error);

/* Actions on a dense bsk_gemm. */
bool cublas_launch(const void *gemm, struct error *error);
bool cublas_launch_and_wait(const void *gemm, struct error *error);
