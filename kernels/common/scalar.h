/* Element conversions in plain C, without CUDA's headers. All round to nearest, ties to even. */
#pragma once

#include "base/tensor.h"

#include <math.h>

HOST_DEVICE uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

HOST_DEVICE float bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The value of a code without its sign. Conversions to float have no branch, so that loops
 * vectorise. */
HOST_DEVICE float minifloat_value(uint32_t code, int fraction_bits, int bias) {
    return bits_float(code << (23 - fraction_bits)) * bits_float((uint32_t)(254 - bias) << 23);
}

HOST_DEVICE float f16_to_float(uint16_t half) {
    uint32_t not_finite = -(uint32_t)((half & 0x7C00) == 0x7C00) & 0x7F800000;
    uint32_t magnitude = float_bits(minifloat_value(half & 0x7FFFU, 10, 15));
    return bits_float((uint32_t)(half & 0x8000) << 16 | not_finite | magnitude);
}

HOST_DEVICE uint16_t float_to_f16(float value) {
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

HOST_DEVICE float bf16_to_float(uint16_t half) {
    return bits_float((uint32_t)half << 16);
}

HOST_DEVICE uint16_t float_to_bf16(float value) {
    uint32_t bits = float_bits(value);
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

HOST_DEVICE float half_to_float(uint16_t half, bsk_dtype dtype) {
    return dtype == BSK_F16 ? f16_to_float(half) : bf16_to_float(half);
}

HOST_DEVICE uint16_t float_to_half(float value, bsk_dtype dtype) {
    return dtype == BSK_F16 ? float_to_f16(value) : float_to_bf16(value);
}

/* The code of the nearest minifloat to `magnitude`, which must be in range, without its sign. */
HOST_DEVICE uint32_t minifloat_code(float magnitude, int fraction_bits, int bias) {
    int exponent = (int)max64((int)(float_bits(magnitude) >> 23) - 127, 1 - bias);
    float units = rintf(magnitude * bits_float((uint32_t)(127 + fraction_bits - exponent) << 23));
    return (uint32_t)((exponent + bias - 1) << fraction_bits) + (uint32_t)units;
}

/* These two saturate. E2M1 has no NaN, and gives 6 for one. */
HOST_DEVICE uint8_t float_to_e4m3(float value) {
    return (uint8_t)(isnan(value) ? 0x7F
                                  : (float_bits(value) >> 24 & 0x80) |
                                        minifloat_code(fminf(fabsf(value), 448), 3, 7));
}

HOST_DEVICE uint8_t float_to_e2m1(float value) {
    return (uint8_t)((float_bits(value) >> 28 & 8) | minifloat_code(fminf(fabsf(value), 6), 1, 1));
}

HOST_DEVICE float e4m3_to_float(uint8_t code) {
    uint32_t nan = -(uint32_t)((code & 0x7F) == 0x7F) & 0x7F800000;
    uint32_t magnitude = float_bits(minifloat_value(code & 0x7FU, 3, 7));
    return bits_float((uint32_t)(code & 0x80) << 24 | nan | magnitude);
}

HOST_DEVICE float e2m1_to_float(uint8_t code) {
    return bits_float((uint32_t)(code & 8) << 28 | float_bits(minifloat_value(code & 7U, 1, 1)));
}

enum { E2M1_LARGEST = 6, E4M3_LARGEST = 448, I8_LARGEST = 127 };

/* The scale that maps `largest` to `largest_code`. It is finite only if `largest` is. */
HOST_DEVICE float scale_for(float largest, float largest_code) {
    float scale = largest / largest_code;
    return scale < 0x1p-126F ? 0x1p-126F : scale;
}

/* The same for a block of E2M1, as an E4M3. */
HOST_DEVICE uint8_t e2m1_scale_for(float largest) {
    float wanted = largest / E2M1_LARGEST;
    return float_to_e4m3(wanted < 0x1p-9F ? 0x1p-9F : wanted);
}

/* For F16, BF16 and F32. */
HOST_DEVICE float scalar_load(const void *from, bsk_dtype dtype) {
    return dtype == BSK_F32 ? *(const float *)from : half_to_float(*(const uint16_t *)from, dtype);
}

HOST_DEVICE void scalar_store(void *to, bsk_dtype dtype, float value) {
    if (dtype == BSK_F32)
        *(float *)to = value;
    else
        *(uint16_t *)to = float_to_half(value, dtype);
}

/* For I32 and I64. */
HOST_DEVICE void index_store(void *to, bsk_dtype dtype, int32_t index) {
    if (dtype == BSK_I64)
        *(int64_t *)to = index;
    else
        *(int32_t *)to = index;
}
