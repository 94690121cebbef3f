// Converts E4M3 and E2M1 to 16-bit floats, exactly, in a few instructions that every card has.
//
// A narrow code's bits, moved to the low end of a wider exponent, are already the same number times
// a power of two, subnormals included. A result is the value / NARROW_GAIN, unless its function
// says otherwise.
#pragma once

#include "kernels/common/ptx.cuh"

constexpr int NARROW_GAIN_BITS = 8;
constexpr float NARROW_GAIN = 1 << NARROW_GAIN_BITS;

constexpr uint32_t BOTH = 0x10001; // halves of a word

// Each nibble of `pick` chooses a byte of {b, a}. With its top bit set, that byte's sign fills it.
DEVICE uint32_t permute(uint32_t a, uint32_t b, uint32_t pick) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(pick));
    return a;
}

// (bits & mask) | others, as one instruction even if both of the last two are constants.
DEVICE uint32_t masked_or(uint32_t bits, uint32_t mask, uint32_t others) {
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(bits) : "r"(mask), "r"(others));
    return bits;
}

// Bytes `low` and `high` of `codes`, in BF16 divided by 2^120. A NaN reads as 480: see e4m3_nans().
template <bsk_dtype Type>
DEVICE uint32_t e4m3_bits(uint32_t codes, int low, int high) {
    uint32_t extended = permute(codes, 0, 0x8080 | low * 0x11 | high * 0x1100);
    return Type == BSK_F16 ? extended << 7 & 0xBF80BF80 : extended << 4 & 0x87F087F0;
}

// The same, divided by NARROW_GAIN in either type.
template <bsk_dtype Type>
DEVICE uint32_t e4m3_pair(uint32_t codes, int low, int high) {
    uint32_t bits = e4m3_bits<Type>(codes, low, high);
    return Type == BSK_F16 ? bits : multiply_pairs<Type>(bits, 0x77807780); // 2^112
}

// Not zero if one of the four codes is a NaN.
DEVICE uint32_t e4m3_nans(uint32_t codes) {
    return ((codes & 0x7F7F7F7F) + 0x01010101) & 0x80808080;
}

template <bsk_dtype Type>
DEVICE uint4 e4m3_chunk(uint32_t low, uint32_t high) {
    return {e4m3_pair<Type>(low, 0, 1), e4m3_pair<Type>(low, 2, 3), e4m3_pair<Type>(high, 0, 1),
            e4m3_pair<Type>(high, 2, 3)};
}

DEVICE uint32_t e4m3_nans(uint4 codes) {
    return e4m3_nans(codes.x) | e4m3_nans(codes.y) | e4m3_nans(codes.z) | e4m3_nans(codes.w);
}

// A NaN code spoils one element of its chunk, which is enough to spoil a dot product.
DEVICE uint4 nan_if(uint32_t nans, uint4 chunk) {
    chunk.x = nans ? 0x7FFF7FFF : chunk.x;
    return chunk;
}

// Bytes 0 and 1, or 2 and 3, as F16: the values themselves, and NaN for a NaN.
DEVICE uint32_t e4m3_as_f16(uint32_t codes, int low) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    uint16_t halves[2];
    asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(codes));
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(codes) : "h"(halves[low / 2]));
    return codes;
#else
    uint32_t pair = e4m3_pair<BSK_F16>(codes, low, low + 1);
    uint32_t nans = ((pair & 0x3F803F80) + 0x00800080) & 0x40004000;
    return multiply_pairs<BSK_F16>(pair | nans, 0x5C005C00); // NARROW_GAIN
#endif
}

// Nibbles n and n + 4 of `codes`, in F16 divided by 2^14.
DEVICE uint32_t e2m1_across(uint32_t codes, int n) {
    uint32_t magnitudes = n % 2 ? codes >> 3 : codes << 1;
    uint32_t signs = n % 2 ? codes : codes << 4;
    asm("lop3.b32 %0, %0, %1, 0x0E0E0E0E, 0xE4;" : "+r"(magnitudes) : "r"(signs)); // a bit select
    return magnitudes << (n / 2 ? 0 : 8) & 0x8E00 * BOTH;
}

// The factor that e2m1_times() takes for the E4M3 scale in this byte of `codes`.
template <bsk_dtype Type>
DEVICE uint32_t e2m1_factor(uint32_t codes, int byte) {
    constexpr uint32_t exponent_gap = Type == BSK_F16 ? 0x74007400 : 0x7E807E80; // 2^14, 2^126
    return multiply_pairs<Type>(e4m3_pair<Type>(codes, byte, byte), exponent_gap);
}

// Eight codes, the first in the lowest nibble, times their scale.
template <bsk_dtype Type>
DEVICE uint4 e2m1_times(uint32_t codes, uint32_t factor) {
    constexpr int shift = Type == BSK_F16 ? 9 : 6;
    constexpr uint32_t kept = (0x8000 | 7 << shift) * 0x10001U;
    uint32_t even = codes & 0x0F0F0F0F;
    uint32_t odd = codes >> 4 & 0x0F0F0F0F;
    auto pair = [&](uint32_t byte) {
        uint32_t two = permute(even, odd, 0x8480 + byte * 0x0101);
        // One copy of each code gives its sign, and another its magnitude.
        uint32_t copies = Type == BSK_F16 ? (two & 0x70007) << shift | (two & 0x80008) << 12
                                          : two * (1 << 12 | 1 << shift);
        return multiply_pairs<Type>(copies & kept, factor);
    };
    return {pair(0), pair(1), pair(2), pair(3)};
}
