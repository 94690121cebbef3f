/*
 * The operations: their problems, their packed weights and their launches. Plain C.
 *
 * Callers check problems first; nothing here knows of sockets or clients. A problem is made of
 * parts, and any range of them can run on its own with the same results, bit for bit.
 */
#pragma once

#include "base/macros.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "base/tensor.h"

/* ---- Weights ----------------------------------------------------------------------------- */

/* A matrix as its creator gave it, in host memory. Shapes and extents are checked; indices not. */
struct weight_source {
    bsk_structure structure;
    int64_t batch, rows, cols;
    bsk_tensor values, row_offsets, columns;
};

struct packed_weight {
    bsk_structure structure;
    bsk_dtype dtype;
    int64_t batch, rows, cols;
    int64_t tiles, longest_row; /* BSR: stored tiles in all, and in the fullest row of tiles */
    uint64_t bytes;
    char *data;
};

/* Receives a packed weight: first its size, then its bytes in order. */
struct weight_sink {
    bool (*reserve)(struct weight_sink *sink, uint64_t bytes, struct error *error);
    bool (*write)(struct weight_sink *sink, const void *bytes, size_t count, struct error *error);
};

/* Sets all of `packed` but `data`. */
bool weight_pack(const struct weight_source *source, struct weight_sink *sink,
                 struct packed_weight *packed, struct error *error);

/* ---- Problems ---------------------------------------------------------------------------- */

/* A batch of strided matrices. Strides count elements; 0 repeats. */
struct matrix {
    char *data;
    bsk_dtype dtype;
    int64_t batch_stride, row_stride, col_stride;
};

HOST_DEVICE char *matrix_at(const struct matrix *matrix, int64_t batch, int64_t row, int64_t col) {
    return matrix->data +
           (batch * matrix->batch_stride + row * matrix->row_stride + col * matrix->col_stride) *
               dtype_size(matrix->dtype);
}

/* A matrix is usually a run of contiguous lines: its rows, or if it is transposed its columns. */
HOST_DEVICE bool matrix_is_transposed(const struct matrix *matrix) {
    return matrix->col_stride != 1 && matrix->row_stride == 1;
}

HOST_DEVICE int64_t matrix_line_stride(const struct matrix *matrix) {
    return matrix_is_transposed(matrix) ? matrix->col_stride : matrix->row_stride;
}

/* True if its lines are contiguous, distinct, 16-bit and 16-byte aligned, as wide copies need. */
HOST_DEVICE bool matrix_is_aligned(const struct matrix *matrix) {
    int64_t line = matrix_line_stride(matrix);
    return (matrix->col_stride == 1 || matrix->row_stride == 1) && dtype_size(matrix->dtype) == 2 &&
           (uintptr_t)matrix->data % 16 == 0 && line > 0 && (line | matrix->batch_stride) % 8 == 0;
}

struct matrix dense_matrix(const struct packed_weight *weight);

/* y = activation(alpha * sum + bias + beta * y), for a tokens x features matrix of sums. */
struct epilogue {
    int32_t tokens, features;
    struct matrix y;
    struct matrix bias; /* no data: none. Its row stride is 0 */
    float alpha, beta;
    bsk_activation activation;
};

enum { GEMM_MAX_LENGTH = 1 << 24, GEMM_MAX_BATCH = 65535, GEMM_MAX_PARTS = 1 << 28 };

struct gemm {
    int32_t batch, depth;
    struct matrix x;                 /* tokens x depth */
    const struct packed_weight *bsr; /* features x depth, or NULL for... */
    struct matrix w;                 /* ...a dense one */
    struct epilogue out;
};

struct range {
    int64_t begin, end;
};

int64_t bsr_parts(const struct gemm *gemm);
int64_t dense_parts(const struct gemm *gemm);

/* ---- The CPU ----------------------------------------------------------------------------- */

void bsr_run_cpu(const struct gemm *gemm, struct range parts);
void dense_run_cpu(const struct gemm *gemm, struct range parts);

/* ---- CUDA -------------------------------------------------------------------------------- */

/* One stream on the current device, with the scratch memory that its launches share. */
struct gpu;
struct CUstream_st;

/* Loads every kernel and warms cuBLASLt. `portable` rules out the Hopper kernels. */
bool gpu_create(struct CUstream_st *stream, bool portable, struct gpu **gpu, struct error *error);
void gpu_destroy(struct gpu *gpu);
bool gpu_is_hopper(const struct gpu *gpu);

/* Turns a cudaError_t into an error: BSK_DEVICE_LOST if the context has not survived it. */
bool gpu_check(unsigned status, const char *action, struct error *error);

/* A function of the driver's API, or NULL. Nothing links against the driver. */
void *gpu_driver_function(const char *name);

bool bsr_launch(struct gpu *gpu, const struct gemm *gemm, struct range parts, struct error *error);
bool dense_launch(struct gpu *gpu, const struct gemm *gemm, struct range parts,
                  struct error *error);

#ifdef __cplusplus
}
#endif
