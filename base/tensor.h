/* Element types, and the arithmetic of tensor views that client and daemon must agree on. */
#pragma once

#include "base/error.h"
#include "base/macros.h"

/* Bytes an element, or 0 for a value that is no type. */
HOST_DEVICE int dtype_size(bsk_dtype dtype) {
    switch (dtype) {
    case BSK_U8: return 1;
    case BSK_F16:
    case BSK_BF16: return 2;
    case BSK_F32:
    case BSK_I32: return 4;
    case BSK_I64: return 8;
    default: return 0;
    }
}

const char *dtype_name(bsk_dtype dtype);

/*
 * Checks a view's type, rank, shape and strides, and measures the bytes from its first element to
 * the end of its last: 0 if it has none. Once this has passed, no index arithmetic on the view
 * overflows.
 */
bool tensor_measure(const bsk_tensor *tensor, uint64_t *bytes, struct error *error);

/* The rest take views that tensor_measure() has passed. */
int64_t tensor_elements(const bsk_tensor *tensor);

/* True if the strides nest, which proves that no two elements share an address. */
bool tensor_is_injective(const bsk_tensor *tensor);

/* Conservative: compares the two address ranges. */
bool tensors_overlap(const bsk_tensor *a, const bsk_tensor *b);

/* For messages: printf("%s", tensor_shape(&x).text) gives "[3, 4]". */
struct shape_text {
    char text[24 * BSK_MAX_RANK];
};
struct shape_text tensor_shape(const bsk_tensor *tensor);
