/* Element types, and the arithmetic of tensor views that client and daemon must agree on. */
#pragma once

#include "base/error.h"
#include "base/macros.h"

enum {
    GEMM_MAX_LENGTH = 1 << 24, /* of each axis of a matrix */
    SCALE_BLOCK = 128, /* rows or columns that share one of an 8-bit matrix's block scales */
};

/* Bytes an element, or 0 for a value that is no tensor's type. */
FOLDABLE int dtype_size(bsk_dtype dtype) {
    switch (dtype) {
    case BSK_E4M3:
    case BSK_I8:
    case BSK_U8: return 1;
    case BSK_F16:
    case BSK_BF16: return 2;
    case BSK_F32:
    case BSK_I32: return 4;
    case BSK_I64: return 8;
    default: return 0;
    }
}

FOLDABLE bool dtype_is_half(bsk_dtype dtype) {
    return dtype == BSK_F16 || dtype == BSK_BF16;
}

FOLDABLE bool dtype_is_8_bit(bsk_dtype dtype) {
    return dtype == BSK_E4M3 || dtype == BSK_I8;
}

const char *dtype_name(bsk_dtype dtype);

/*
 * Checks a view's type, rank, shape and strides, and measures the bytes from its first element to
 * the end of its last: 0 if it has none. Once this has passed, no index arithmetic on the view
 * overflows.
 */
bool tensor_measure(const bsk_tensor *tensor, uint64_t *bytes, struct error *error);

/* The same for a caller's own tensor, which must be there, and have an address if it has elements.
 */
bool tensor_measure_given(const char *name, const bsk_tensor *tensor, uint64_t *bytes,
                          struct error *error);

static inline bool tensor_is_absent(const bsk_tensor *tensor) {
    return !tensor->rank && !tensor->data;
}

/* The rest take views that tensor_measure() has passed. */
int64_t tensor_elements(const bsk_tensor *tensor);

/* The bytes from its first element to the end of its last. */
uint64_t tensor_extent(const bsk_tensor *tensor);

/* True if the strides nest, which proves that no two elements share an address. */
bool tensor_is_injective(const bsk_tensor *tensor);

/* Conservative: compares the two address ranges. */
bool tensors_overlap(const bsk_tensor *a, const bsk_tensor *b);

/* Of an axis counted from the last, 1 on. An axis that the tensor lacks has length 1. */
static inline int64_t tensor_length(const bsk_tensor *tensor, int from_end) {
    return from_end <= tensor->rank ? tensor->shape[tensor->rank - from_end] : 1;
}

/* Likewise. An axis of length 1 repeats, whatever stride it was given. */
static inline int64_t tensor_stride(const bsk_tensor *tensor, int from_end) {
    return tensor_length(tensor, from_end) == 1 ? 0 : tensor->stride[tensor->rank - from_end];
}

/* True if that axis has this length, or repeats. */
static inline bool tensor_spans(const bsk_tensor *tensor, int from_end, int64_t length) {
    return tensor_length(tensor, from_end) == 1 || tensor_length(tensor, from_end) == length;
}

/* Makes a vector a matrix of one column, and leaves any other tensor as it is. */
static inline void tensor_stand_up(bsk_tensor *tensor) {
    if (tensor->rank == 1)
        tensor->shape[tensor->rank++] = 1;
}

/* For messages: printf("%s", tensor_shape(&x).text) gives "[3, 4]". */
struct shape_text {
    char text[24 * BSK_MAX_RANK];
};
struct shape_text tensor_shape(const bsk_tensor *tensor);
