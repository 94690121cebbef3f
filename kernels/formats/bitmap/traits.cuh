// The bitmap form for the kernels. Each thread gathers its own non-zeros into registers.
#pragma once

#include "kernels/common/narrow_floats.cuh"
#include "kernels/common/scan.cuh"
#include "kernels/formats/bitmap/codec.h"
#include "kernels/formats/traits.cuh"

template <bsk_dtype Type>
struct Bitmap : ScatteredTraits<Type, BITMAP, K_TILE_BYTES> {
    class Expander {
      public:
        // This is bitmap_values(), for two segments at a time.
        DEVICE explicit Expander(const ScatteredSource &from) : k_tile(from.k_tile) {
            const auto &header = *reinterpret_cast<const bitmap_header *>(k_tile);
            bits = header.bits[from.thread];
            auto starts =
                *reinterpret_cast<const Words<K_BLOCKS> *>(header.starts[from.thread / WARP]);
            const uint32_t before[] = {bytes_before(0), bytes_before(4)};
#pragma unroll
            for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
                uint32_t two =
                    __viaddmin_u16x2(starts.at[k_block] & 0xFFFEFFFE,
                                     permute(before[k_block / 2], 0, k_block % 2 ? 0x4342 : 0x4140),
                                     (from.bytes - BITMAP_PADDING) * 0x10001);
                values_at[2 * k_block] = two & 0xFFFF;
                values_at[2 * k_block + 1] = two >> 16;
            }
        }

        DEVICE void expand(uint32_t (&a)[K_BLOCKS][4]) const {
#pragma unroll
            for (int segment = 0; segment < BITMAP_SEGMENTS; segment++) {
                uint32_t four = bitmap_four(bits, segment);
                uint32_t *two = &a[segment / 2][segment % 2 * 2];
                two[0] = pair_at(values_at[segment],
                                 __dp2a_lo(PICKS, static_cast<int>(four), PICK_ZEROS));
                two[1] = pair_at(__dp4a(four, 0x0202U, values_at[segment]),
                                 __dp2a_hi(PICKS, static_cast<int>(four), PICK_ZEROS));
            }
        }

      private:
        // The permutation is linear in a register's two bits. These are its constant, and its two
        // coefficients as halves.
        static constexpr int PICK_ZEROS = 0x3232, PICK_LOW = 0x7610, PICK_HIGH = 0x1032;
        static constexpr int PICKS = (PICK_HIGH - PICK_ZEROS) * 0x10000 + (PICK_LOW - PICK_ZEROS);

        const char *k_tile;
        uint32_t bits;
        uint32_t values_at[BITMAP_SEGMENTS];

        // In a byte for each of four segments, the size of the earlier lanes' values.
        DEVICE uint32_t bytes_before(int first) const {
            uint32_t own = 0;
#pragma unroll
            for (int segment = first + 3; segment >= first; segment--)
                own = __dp4a(bitmap_four(bits, segment), 0x02020202U, own << 8);
            return warp_scan(own) - own;
        }

        // A register loads the next two values, whether it needs them or not, and a byte
        // permutation puts those that it does need in place. Predicates would be too few to keep
        // many loads in flight.
        DEVICE uint32_t pair_at(unsigned at, int pick) const {
            auto *next = reinterpret_cast<const element *>(k_tile + at);
            return permute(next[0], next[1], pick);
        }
    };
};
