/*
 * An element on its way into or out of a packed weight: its code, in 16 bits whatever its type.
 * A narrow format may keep more there, such as a scale. These functions are for tensors' types.
 */
#pragma once

#include "kernels/common/scalar.h"

typedef uint16_t element;

HOST_DEVICE float element_value(element code, bsk_dtype dtype) {
    switch (dtype) {
    case BSK_E4M3: return e4m3_to_float((uint8_t)code);
    case BSK_I8: return (int8_t)code;
    default: return half_to_float(code, dtype);
    }
}

/* Each type has a loop of its own, which the compiler can vectorise. */
static inline void element_values(float *to, const element *from, bsk_dtype dtype, int count) {
    if (dtype == BSK_BF16)
        for (int i = 0; i < count; i++)
            to[i] = bf16_to_float(from[i]);
    else if (dtype == BSK_F16)
        for (int i = 0; i < count; i++)
            to[i] = f16_to_float(from[i]);
    else if (dtype == BSK_E4M3)
        for (int i = 0; i < count; i++)
            to[i] = e4m3_to_float((uint8_t)from[i]);
    else
        for (int i = 0; i < count; i++)
            to[i] = (int8_t)from[i];
}

HOST_DEVICE element element_load(const void *from, bsk_dtype dtype) {
    return dtype_is_8_bit(dtype) ? *(const uint8_t *)from : *(const uint16_t *)from;
}

/* `stride` counts elements. */
static inline void load_elements(element *to, const void *from, bsk_dtype dtype, int64_t stride,
                                 int64_t count) {
    if (stride == 1 && dtype_is_half(dtype))
        memcpy(to, from, (size_t)count * sizeof *to);
    else if (stride == 1)
        for (int64_t i = 0; i < count; i++)
            to[i] = ((const uint8_t *)from)[i];
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = element_load((const char *)from + i * stride * dtype_size(dtype), dtype);
}

/* A kernel moves eight elements in one access, which must be aligned. The host need not care. */
#ifdef __CUDA_ARCH__
#define WIDE_ALIGNMENT(bytes) (bytes)
#else
#define WIDE_ALIGNMENT(bytes) 1
#endif

HOST_DEVICE bool is_wide_aligned(const void *from) {
    return (uintptr_t)from % WIDE_ALIGNMENT(16) == 0;
}

HOST_DEVICE void load_eight(element *to, const void *from, bsk_dtype dtype) {
    if (dtype_is_half(dtype)) {
        memcpy(to, __builtin_assume_aligned(from, WIDE_ALIGNMENT(16)), 16);
        return;
    }
    uint8_t bytes[8];
    memcpy(bytes, __builtin_assume_aligned(from, WIDE_ALIGNMENT(8)), 8);
    for (int i = 0; i < 8; i++)
        to[i] = bytes[i];
}

HOST_DEVICE void store_eight(void *to, const element *from, bsk_dtype dtype) {
    if (dtype_is_half(dtype)) {
        memcpy(__builtin_assume_aligned(to, WIDE_ALIGNMENT(16)), from, 16);
        return;
    }
    uint8_t bytes[8];
    for (int i = 0; i < 8; i++)
        bytes[i] = (uint8_t)from[i];
    memcpy(__builtin_assume_aligned(to, WIDE_ALIGNMENT(8)), bytes, 8);
}

/* Ordered as the magnitudes are, with NaN last, and 0 for both zeros. */
HOST_DEVICE unsigned element_rank(element code, bsk_dtype dtype) {
    if (dtype == BSK_I8)
        return code < 128 ? code : 256U - code;
    return code & (dtype == BSK_E4M3 ? 0x7FU : 0x7FFFU);
}

/* For F16 and BF16, which have the same two zeros. */
HOST_DEVICE bool is_non_zero(element value) {
    return element_rank(value, BSK_F16) != 0;
}

/* The 8-bit types saturate. I8 has no NaN, and gives 0 for one. */
HOST_DEVICE element element_nearest(float value, bsk_dtype dtype) {
    if (dtype == BSK_I8)
        return isnan(value) ? 0 : (uint8_t)(int)rintf(fmaxf(-128, fminf(value, 127)));
    return dtype == BSK_E4M3 ? float_to_e4m3(value) : float_to_half(value, dtype);
}

/* The largest value that quantising to an 8-bit type gives. */
HOST_DEVICE float largest_code(bsk_dtype dtype) {
    return dtype == BSK_I8 ? (float)I8_LARGEST : (float)E4M3_LARGEST;
}
