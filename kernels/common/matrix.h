/* Strided matrices and ranges, as the kernels take them. */
#pragma once

#include "base/tensor.h"

struct range {
    int64_t begin, end;
};

/* A batch of strided matrices. Strides count elements, and a stride of 0 broadcasts. */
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

/* Views a tensor of up to three axes. Axes of length 1 are broadcast. */
static inline struct matrix matrix_of(const bsk_tensor *tensor) {
    return (struct matrix){(char *)tensor->data, tensor->dtype, tensor_stride(tensor, 3),
                           tensor_stride(tensor, 2), tensor_stride(tensor, 1)};
}

/* A matrix is usually a run of contiguous lines: its rows, or if it is transposed its columns. */
HOST_DEVICE bool matrix_is_transposed(const struct matrix *matrix) {
    return matrix->col_stride != 1 && matrix->row_stride == 1;
}

HOST_DEVICE int64_t matrix_line_stride(const struct matrix *matrix) {
    return matrix_is_transposed(matrix) ? matrix->col_stride : matrix->row_stride;
}

/* True if its lines are contiguous, distinct and 16-byte aligned, as wide copies need. */
static inline bool matrix_is_aligned(const struct matrix *matrix) {
    int64_t line = matrix_line_stride(matrix);
    return (matrix->col_stride == 1 || matrix->row_stride == 1) &&
           (uintptr_t)matrix->data % 16 == 0 && line > 0 &&
           (line | matrix->batch_stride) * dtype_size(matrix->dtype) % 16 == 0;
}

static inline bool matrix_has_aligned_rows(const struct matrix *matrix) {
    return matrix_is_aligned(matrix) && !matrix_is_transposed(matrix);
}

/* Reads an F32 scale, or gives 1 if the scales are absent. */
HOST_DEVICE float scale_at(const struct matrix *scales, int64_t batch, int64_t row, int64_t col) {
    const float *first = (const float *)scales->data;
    return first ? first[batch * scales->batch_stride + row * scales->row_stride +
                         col * scales->col_stride]
                 : 1;
}

/* The sub-matrix that starts here. An absent matrix stays absent. */
static inline struct matrix matrix_from(struct matrix matrix, int64_t batch, int64_t row,
                                        int64_t col) {
    if (matrix.data)
        matrix.data = matrix_at(&matrix, batch, row, col);
    return matrix;
}
