// What a kernel knows of its weight's format when it is compiled.
#pragma once

#include "kernels/common/epilogue.cuh"
#include "kernels/common/narrow_floats.cuh"
#include "kernels/packed/launch.h"

template <bsk_dtype Weight, bool TwoOfFour, bsk_dtype Token>
struct Format {
    static constexpr bsk_dtype W = Weight, X = Token;
    static constexpr bool SPARSE = TwoOfFour;
    static constexpr bool TILED = SPARSE || W == BSK_NVFP4;       // each step is two whole tiles
    static constexpr bool SCALED = !dtype_is_half(W);             // in the epilogue
    static constexpr bool STEP_SCALED = W == BSK_E4M3 && !SPARSE; // if the weight has block scales
    static constexpr int TILE_BYTES = whole_tile_bytes(W);
    static constexpr int MOST_BYTES = TILED ? 2 * TILE_BYTES : STEP_BYTES; // of a step
    static constexpr int ROOM = step_room(W, SPARSE);
    using Sum = SumOf<X>;

    static constexpr uint64_t key(kernel_shape shape) {
        return kernel_key(W, SPARSE, X, shape);
    }

    template <class Strips>
    static DEVICE int step_bytes(Strips strips, int strip_rows) {
        return TILED ? MOST_BYTES : step_cells(strips, strip_rows) * CELL_BYTES;
    }

    // Where a step starts in x.
    static DEVICE int depth_of(step step) {
        return step.column * column_elements(X);
    }

    static DEVICE float value_of(Sum sum) {
        return W == BSK_NVFP4 ? static_cast<float>(sum) * NARROW_GAIN : static_cast<float>(sum);
    }
};

template <bsk_dtype Type>
using Strips = Format<Type, false, Type>;

template <bsk_dtype Type>
using Sparse24 = Format<Type, true, Type>;

template <bsk_dtype Token>
using Nvfp4 = Format<BSK_NVFP4, false, Token>;

constexpr uint32_t BOTH = 0x10001; // halves of a word

// The nth pair of a word's codes (formats/tile.h), each as a number whose exponent has only its
// lowest two bits in use. A product here is a few shifted copies, which never overlap.
template <bsk_dtype Type>
DEVICE uint32_t nvfp4_pair(uint32_t codes, int n) {
    constexpr uint32_t IN_BF16 = 0x81C0 * BOTH, IN_F16 = 0x8E00 * BOTH;
    int shift = n % 3 * 3;
    if (n == 3)
        codes = (codes >> 10 & 0x1B * BOTH) * (1 << 2 | 1 << 7 | 1 << 12);
    if constexpr (Type == BSK_BF16)
        return codes << shift & IN_BF16;
    else
        return (codes & IN_BF16 >> shift) * ((1 | 1 << 3) << shift) & IN_F16;
}

// A thread's registers of a 16x16 operand, over NARROW_GAIN, from its word of a tile
// (formats/tile.h). The scales of its two rows start at `byte`.
template <bsk_dtype Type>
DEVICE void nvfp4_operand(uint32_t (&a)[4], uint32_t codes, uint32_t scales, int byte) {
    constexpr int FRACTION = Type == BSK_F16 ? 10 : 7, BIAS = Type == BSK_F16 ? 15 : 127;

    // A code in the lowest bits of an exponent is its value over 2^(BIAS - 1).
    constexpr uint32_t EXPONENT = BIAS + NVFP4_LEAST_EXPONENT + (BIAS - 1) - NARROW_GAIN_BITS;
    uint32_t factors = permute(scales, 0, 0x4140 + byte * 0x101) * (1 << (FRACTION - 3)) +
                       (EXPONENT << FRACTION) * BOTH;
#pragma unroll
    for (int n = 0; n < 4; n++)
        a[n] = multiply_pairs<Type>(nvfp4_pair<Type>(codes, n), doubled(factors, n % 2));
}

// What a step's sums for one token are multiplied by.
DEVICE float step_scale(const matrix &block_scales, const matrix &group_scales, Corner at,
                        step step) {
    int group = step.column / STEP_COLS;
    return scale_at(&block_scales, at.batch, at.feature / SCALE_BLOCK, group) *
           scale_at(&group_scales, at.batch, at.token, group);
}
