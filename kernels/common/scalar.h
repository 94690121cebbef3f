/* Element conversions on the host, without CUDA's headers. All round to nearest, ties to even. */
#pragma once

#include "base/tensor.h"

#include <math.h>

static inline uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float f16_to_float(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = (uint32_t)(half & 0x7FFF) << 13;
    if ((half & 0x7C00) == 0x7C00)
        return bits_float(sign | 0x7F800000 | magnitude);
    if (!(half & 0x7C00))
        return bits_float(sign | float_bits((float)(half & 0x3FF) * 0x1p-24F));
    return bits_float(sign | (magnitude + ((127 - 15) << 23)));
}

static inline uint16_t float_to_f16(float value) {
    uint32_t sign = float_bits(value) >> 16 & 0x8000;
    float magnitude = fabsf(value);
    if (isnan(value))
        return (uint16_t)(sign | 0x7E00);
    if (magnitude >= 65520)
        return (uint16_t)(sign | 0x7C00);
    if (magnitude < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)lrintf(magnitude * 0x1p24F));
    uint32_t bits = float_bits(magnitude) - ((127 - 15) << 23);
    return (uint16_t)(sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13);
}

static inline float bf16_to_float(uint16_t half) {
    return bits_float((uint32_t)half << 16);
}

static inline uint16_t float_to_bf16(float value) {
    uint32_t bits = float_bits(value);
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline float half_to_float(uint16_t half, bsk_dtype dtype) {
    return dtype == BSK_F16 ? f16_to_float(half) : bf16_to_float(half);
}

static inline uint16_t float_to_half(float value, bsk_dtype dtype) {
    return dtype == BSK_F16 ? float_to_f16(value) : float_to_bf16(value);
}

/* For F16, BF16 and F32. */
static inline float scalar_load(const void *from, bsk_dtype dtype) {
    return dtype == BSK_F32 ? *(const float *)from : half_to_float(*(const uint16_t *)from, dtype);
}

static inline void scalar_store(void *to, bsk_dtype dtype, float value) {
    if (dtype == BSK_F32)
        *(float *)to = value;
    else
        *(uint16_t *)to = float_to_half(value, dtype);
}
