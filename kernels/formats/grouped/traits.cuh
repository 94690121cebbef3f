// INT4, int8a16 and fp8a16 for the kernels, which widen their codes in registers to the type of x.
//
// A code is never converted. It is put in the low bits of a 16-bit float, which then counts in
// steps of some power of two: as a BF16 subnormal, or in an F16's fraction. Subtracting the zero
// point is then exact, and only the product with the scale is rounded.
#pragma once

#include "kernels/common/narrow_floats.cuh"
#include "kernels/formats/traits.cuh"

template <bsk_dtype Weight, bool TwoOfFour, bsk_dtype Token, known_groups Known = ANY_GROUPS>
struct Grouped : FormatTraits<Weight, TwoOfFour, Token,
                              grouped_layout_of({Weight, TwoOfFour, false, true, 32}).bytes> {
    static constexpr bool NIBBLES = Weight == BSK_INT4, INTEGERS = Weight != BSK_E4M3_A16,
                          IN_F16 = Token == BSK_F16;
    static constexpr known_groups GROUPS = Known;
    using Symmetric = Grouped<Weight, TwoOfFour, Token, SYMMETRIC_GROUPS>;
    using Asymmetric = Grouped<Weight, TwoOfFour, Token, ASYMMETRIC_GROUPS>;

    class Widener {
      public:
        DEVICE explicit Widener(const TileSource &from) : tile(from.tile), thread(from.thread) {
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                codes[i] = reinterpret_cast<const Codes *>(tile + i * GROUPED_HALF_BYTES)[thread];
            constexpr grouped_layout KNOWN = grouped_layout_of(
                {Weight, TwoOfFour, false, Known == ASYMMETRIC_GROUPS, K_TILE_COLS});
            const grouped_layout &shape = Known == ANY_GROUPS ? from.shape : KNOWN;
            groups[0] = groups[1] = group_of(shape, 0);
            if (shape.sets == 2)
                groups[1] = group_of(shape, 1);
        }

        DEVICE void operand(uint32_t (&a)[4], int step) const {
            const Group &group = groups[TwoOfFour ? step : step / 2];
#pragma unroll
            for (int n = 0; n < 4; n++) {
                uint32_t pair = pair_of(step, n);
                uint32_t addend = MINUS_ZEROS;
                if constexpr (FOLDS_ZERO_POINTS)
                    addend = doubled(multiply_pairs<Token>(group.factors, MINUS_EIGHTS), n % 2);
                else if constexpr (INTEGERS)
                    pair = subtract_pairs<Token>(pair, doubled(group.zero_points, n % 2));
                a[n] = multiply_pairs<Token>(pair, doubled(group.factors, n % 2), addend);
            }
        }

        DEVICE uint32_t places() const {
            return reinterpret_cast<const volatile uint32_t *>(tile +
                                                               sizeof(Codes) * 4 * WARP)[thread];
        }

      private:
        static constexpr int LOADS = NIBBLES ? 1 : 2;
        using Codes = Words<TwoOfFour ? 2 : 4>;

        // A zero point of 8 times a scale is exact, so one fma can subtract it too.
        static constexpr bool FOLDS_ZERO_POINTS = Known == SYMMETRIC_GROUPS && NIBBLES && !IN_F16;
        static constexpr uint32_t MINUS_EIGHTS = MINUS_ZEROS | 0x00800008;

        // What makes an F16's fraction count from the first row's code, and from the second's,
        // which as a nibble stays four bits higher.
        static constexpr uint32_t BIASES = !IN_F16 ? 0 : NIBBLES ? 0x54006400 : 0x64006400;

        // Each has the thread's first row in its low half, and its second in the high one.
        struct Group {
            uint32_t factors, zero_points;
        };

        const char *tile;
        unsigned thread;
        Codes codes[LOADS];
        Group groups[2];

        DEVICE uint32_t pair_of(int step, int n) const {
            uint32_t bias = (BIASES >> n % 2 * 16 & 0xFFFF) * BOTH;
            if constexpr (NIBBLES) {
                return masked_or(codes[0].at[step] >> n / 2 * 8, 0xF * BOTH << n % 2 * 4, bias);
            } else {
                uint32_t word = codes[step / 2].at[step % 2 * 2 + n / 2];
                return INTEGERS ? permute(word, bias, 0x5250 + n % 2 * 0x101)
                                : e4m3_bits<Token>(word, n % 2, n % 2 + 2);
            }
        }

        static DEVICE uint32_t factors_of(uint32_t scales) {
            if (IN_F16)
                return INTEGERS ? scales
                                : multiply_pairs<BSK_F16>(scales, 0x5C00 * BOTH); // NARROW_GAIN
            float2 two = widen_pair<BSK_F16>(scales);
            return pack_pair<BSK_BF16>(two.x * 0x1p120F, two.y * (NIBBLES ? 0x1p116F : 0x1p120F));
        }

        DEVICE Group group_of(const grouped_layout &layout, int set) const {
            using TwoZeroPoints = std::conditional_t<NIBBLES, uint8_t, uint16_t>;
            unsigned index = set * WARP + thread / 4;
            uint32_t scales = 0x3C00 * BOTH; // ones
            uint32_t zeros = NIBBLES ? 0x88 : 0x8080;
            if (layout.sets)
                scales = reinterpret_cast<const uint32_t *>(tile + layout.scales_at)[index];
            if (INTEGERS && layout.zero_point_set_bytes)
                zeros =
                    reinterpret_cast<const TwoZeroPoints *>(tile + layout.zero_points_at)[index];
            return {factors_of(scales), NIBBLES ? masked_or(zeros * BOTH, 0x00F0000F, BIASES)
                                                : permute(zeros, BIASES, 0x5150)};
        }
    };

    // A BF16 subnormal counts in steps of 2^-133, and the largest factor undoes only 2^120 of that.
    static DEVICE float value_of(float sum) {
        return INTEGERS && !IN_F16 ? sum * 0x1p13F : sum;
    }
};

template <bsk_dtype Token>
using Int4 = Grouped<BSK_INT4, false, Token>;
template <bsk_dtype Token>
using Int4Sparse24 = Grouped<BSK_INT4, true, Token>;
template <bsk_dtype Token>
using Int8A16 = Grouped<BSK_I8_A16, false, Token>;
template <bsk_dtype Token>
using Fp8A16 = Grouped<BSK_E4M3_A16, false, Token>;
