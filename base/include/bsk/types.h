/* The types that every part of bsk shares. Programs get them from bsk.h. */
#ifndef BSK_TYPES_H
#define BSK_TYPES_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define BSK_STATUS_LIST(X)                                                                         \
    X(BSK_OK, 0, "success")                                                                        \
    X(BSK_TIMEOUT, 1, "timed out")                                                                 \
    X(BSK_INVALID, 2, "invalid argument")                                                          \
    X(BSK_UNSUPPORTED, 3, "not supported")                                                         \
    X(BSK_NOT_FOUND, 4, "not found")                                                               \
    X(BSK_DENIED, 5, "permission denied")                                                          \
    X(BSK_LIMIT, 6, "limit reached")                                                               \
    X(BSK_NO_MEMORY, 7, "out of memory")                                                           \
    X(BSK_WRONG_DEVICE, 8, "memory is on another device")                                          \
    X(BSK_UNAVAILABLE, 9, "daemon unavailable")                                                    \
    X(BSK_DEVICE_LOST, 10, "device lost")                                                          \
    X(BSK_PROTOCOL, 11, "protocol error")                                                          \
    X(BSK_SYSTEM, 12, "system error")                                                              \
    X(BSK_IN_USE, 13, "in use")                                                                    \
    X(BSK_RESTARTED, 14, "lost in a restart of the daemon")

#define BSK_STATUS_ENUMERATOR(name, value, text) name = (value),
typedef enum bsk_status { BSK_STATUS_LIST(BSK_STATUS_ENUMERATOR) } bsk_status;
#undef BSK_STATUS_ENUMERATOR

typedef enum bsk_priority {
    BSK_PRIORITY_DEFAULT = 0, /* normal, or low for a user who may have no more */
    BSK_PRIORITY_LOW = 1,
    BSK_PRIORITY_NORMAL = 2,
    BSK_PRIORITY_HIGH = 3
} bsk_priority;

/* A handle on a weight that the daemon holds. */
typedef struct bsk_weight {
    uint64_t id;
} bsk_weight;

typedef enum bsk_structure { BSK_DENSE = 1, BSK_BSR = 2 } bsk_structure;

/* The group size of a weight that has one scale for each row. */
#define BSK_WHOLE_ROW (-1)

/* ---- Tensors ----------------------------------------------------------------------------- */

/* Each with its name in messages. */
#define BSK_DTYPE_LIST(X)                                                                          \
    X(BSK_NO_DTYPE, 0, "untyped")                                                                  \
    X(BSK_F16, 1, "f16")                                                                           \
    X(BSK_BF16, 2, "bf16")                                                                         \
    X(BSK_F32, 3, "f32")                                                                           \
    X(BSK_I32, 4, "i32")                                                                           \
    X(BSK_I64, 5, "i64")                                                                           \
    X(BSK_U8, 6, "u8")                                                                             \
    X(BSK_E4M3, 7, "e4m3") /* FP8 with no infinities, as PyTorch's float8_e4m3fn */                \
    X(BSK_I8, 8, "i8")                                                                             \
    X(BSK_NVFP4, 9, "nvfp4") /* this and the rest are of weights only, and take a 16-bit x */      \
    X(BSK_INT4, 10, "int4")                                                                        \
    X(BSK_MXFP4, 11, "mxfp4")                                                                      \
    X(BSK_I8_A16, 12, "int8a16")                                                                   \
    X(BSK_E4M3_A16, 13, "fp8a16")

#define BSK_DTYPE_ENUMERATOR(name, value, text) name = (value),
typedef enum bsk_dtype { BSK_DTYPE_LIST(BSK_DTYPE_ENUMERATOR) } bsk_dtype;
#undef BSK_DTYPE_ENUMERATOR

#define BSK_MAX_RANK 4

/* A view of memory. Strides count elements and are not negative. All zeros means "no tensor". */
typedef struct bsk_tensor {
    void *data;
    bsk_dtype dtype;
    int32_t rank;
    int64_t shape[BSK_MAX_RANK];
    int64_t stride[BSK_MAX_RANK];
} bsk_tensor;

/* A contiguous, row-major tensor. */
static inline bsk_tensor bsk_array(const void *data, bsk_dtype dtype, int32_t rank,
                                   const int64_t *shape) {
    bsk_tensor tensor;
    uint64_t stride = 1;
    memset(&tensor, 0, sizeof tensor);
    tensor.data = (void *)data;
    tensor.dtype = dtype;
    tensor.rank = rank;
    for (int32_t i = rank - 1; i >= 0 && i < BSK_MAX_RANK; i--) {
        tensor.shape[i] = shape[i];
        tensor.stride[i] = (int64_t)stride;
        stride *= (uint64_t)shape[i];
    }
    return tensor;
}

static inline bsk_tensor bsk_vector(const void *data, bsk_dtype dtype, int64_t length) {
    return bsk_array(data, dtype, 1, &length);
}

static inline bsk_tensor bsk_matrix(const void *data, bsk_dtype dtype, int64_t rows, int64_t cols) {
    const int64_t shape[] = {rows, cols};
    return bsk_array(data, dtype, 2, shape);
}

/* The same memory with axes `a` and `b` exchanged. */
static inline bsk_tensor bsk_transpose(bsk_tensor tensor, int a, int b) {
    bsk_tensor swapped = tensor;
    swapped.shape[a] = tensor.shape[b];
    swapped.shape[b] = tensor.shape[a];
    swapped.stride[a] = tensor.stride[b];
    swapped.stride[b] = tensor.stride[a];
    return swapped;
}

#endif
