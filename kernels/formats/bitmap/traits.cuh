// The bitmap form for the kernels, which expand a tile's non-zeros into registers.
#pragma once

#include "kernels/common/narrow_floats.cuh"
#include "kernels/common/scan.cuh"
#include "kernels/formats/bitmap/codec.h"
#include "kernels/formats/traits.cuh"

template <bsk_dtype Type>
struct Bitmap : FormatTraits<Type, false, Type, K_TILE_BYTES / 2> {
    static constexpr bool WIDENS = true;
    static constexpr scattering SCATTERED = BITMAP;

    static DEVICE int k_tile_bytes(const layout &, uint64_t strips, int) {
        return sized_k_tile_bytes(strips);
    }

    // All of a warp's threads must make theirs together.
    class Widener {
      public:
        DEVICE explicit Widener(const TileSource &from)
            : header(reinterpret_cast<const bitmap_header *>(from.tile)), room(from.room),
              bits(header->bits[from.thread]),
              starts(*reinterpret_cast<const Starts *>(header->starts[from.thread / WARP])),
              before{count_before(bits, 0), count_before(bits, 1)} {
        }

        // Each register loads the next two values, whether it needs them or not, and a byte
        // permutation puts those that it does need in place. Predicates would be too few to keep
        // many loads in flight.
        DEVICE void operand(uint32_t (&a)[4], int k_block) const {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                uint32_t four = bitmap_four(bits, 2 * k_block + half);
                unsigned at = bitmap_values_at(starts.at[k_block] >> half * 16 & 0xFFFF,
                                               permute(before[half], 0, 0x4440 + k_block), room);
                a[2 * half] = pair_at(at, __dp2a_lo(PICKS, static_cast<int>(four), PICK_ZEROS));
                a[2 * half + 1] = pair_at(__dp4a(four, 0x0202U, at),
                                          __dp2a_hi(PICKS, static_cast<int>(four), PICK_ZEROS));
            }
        }

      private:
        using Starts = Words<BITMAP_SEGMENTS / 2>;

        // The permutation is linear in a register's two bits. These are its constant, and its two
        // coefficients as halves.
        static constexpr int PICK_ZEROS = 0x3232, PICK_LOW = 0x7610, PICK_HIGH = 0x1032;
        static constexpr int PICKS = (PICK_HIGH - PICK_ZEROS) * 0x10000 + (PICK_LOW - PICK_ZEROS);

        const bitmap_header *header;
        int room;
        uint32_t bits;
        Starts starts;
        uint32_t before[2];

        // In a byte for each K block, the values that the earlier lanes have in this half of it.
        static DEVICE uint32_t count_before(uint32_t bits, int half) {
            uint32_t own = 0;
#pragma unroll
            for (int k_block = 0; k_block < K_BLOCKS; k_block++)
                own += __popc(bitmap_four(bits, 2 * k_block + half)) << 8 * k_block;
            return warp_scan(own) - own;
        }

        DEVICE uint32_t pair_at(unsigned at, int pick) const {
            auto *next =
                reinterpret_cast<const element *>(reinterpret_cast<const char *>(header) + at);
            return permute(next[0], next[1], pick);
        }
    };
};
