/* Small arithmetic and layout helpers, for C and for CUDA C++. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

/* Both mark a function that the host's C and the kernels call. The second can give a constant. */
#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__ static inline
#define FOLDABLE __host__ __device__ static constexpr
#else
#define HOST_DEVICE static inline
#define FOLDABLE static inline
#endif

/* Around the declarations of C functions that CUDA C++ calls or defines. */
#ifdef __cplusplus
#define BEGIN_C_LINKAGE extern "C" {
#define END_C_LINKAGE }
#else
#define BEGIN_C_LINKAGE
#define END_C_LINKAGE
#endif

HOST_DEVICE int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

HOST_DEVICE int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

HOST_DEVICE int64_t ceil_div(int64_t value, int64_t unit) {
    return (value + unit - 1) / unit;
}

HOST_DEVICE int64_t round_up(int64_t value, int64_t unit) {
    return ceil_div(value, unit) * unit;
}
