// NVFP4 and MXFP4 for the kernels, which widen their codes in registers to the type of x.
#pragma once

#include "kernels/common/narrow_floats.cuh"
#include "kernels/formats/mxfp4/codec.h"
#include "kernels/formats/traits.cuh"

// The nth pair of a word's codes (codec.h), each as a number whose exponent has only its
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

// A thread's fragment of a 16x16 operand, divided by NARROW_GAIN, from its word of a tile
// (codec.h). The scales of its two rows start at `byte`.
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

// For E2M1 codes with a scale for each `Block` columns.
template <bsk_dtype Weight, bsk_dtype Token, int Block>
struct E2m1 : FormatTraits<Weight, false, Token,
                           NVFP4_TILE_SCALES_AT + COARSE_STRIP * K_TILE_COLS / Block> {
    class Widener {
      public:
        DEVICE explicit Widener(const TileSource &from)
            : codes(reinterpret_cast<const Codes *>(from.tile)[from.thread]),
              scales(reinterpret_cast<const Scales *>(from.tile +
                                                      NVFP4_TILE_SCALES_AT)[from.thread / 4]) {
        }

        DEVICE void operand(uint32_t (&a)[4], int k_block) const {
            int block = k_block * STRIP_COLS / Block;
            nvfp4_operand<Token>(a, codes.at[k_block], scales.at[block / 2], block % 2 * 2);
        }

      private:
        using Codes = Words<K_BLOCKS>;
        using Scales = Words<K_TILE_COLS / Block / 2>;
        Codes codes;
        Scales scales;
    };

    static DEVICE float value_of(float sum) {
        return sum * NARROW_GAIN;
    }
};

template <bsk_dtype Token>
using Nvfp4 = E2m1<BSK_NVFP4, Token, NVFP4_BLOCK>;
template <bsk_dtype Token>
using Mxfp4 = E2m1<BSK_MXFP4, Token, MXFP4_BLOCK>;
