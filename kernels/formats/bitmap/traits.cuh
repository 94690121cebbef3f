// The bitmap form for the kernels, which expand a tile's non-zeros into registers.
#pragma once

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
              before(count_before(bits)) {
        }

        DEVICE void operand(uint32_t (&a)[4], int k_block) const {
            unsigned at = bitmap_values_at(starts.at[k_block / 2] >> k_block % 2 * 16 & 0xFFFF,
                                           before >> 8 * k_block & 0xFF, room);
            uint32_t next = shared_address(header) + at;
#pragma unroll
            for (int n = 0; n < 4; n++) {
                uint32_t low = take_if(bits & 1U << (8 * k_block + 2 * n), next);
                uint32_t high = take_if(bits & 2U << (8 * k_block + 2 * n), next);
                a[n] = high * 0x10000 + low;
            }
        }

      private:
        using Starts = Words<K_BLOCKS / 2>;

        const bitmap_header *header;
        int room;
        uint32_t bits;
        Starts starts;
        uint32_t before;

        // In each byte, the bits that the earlier lanes have there. That is at most 248, so only
        // the last lane's running sum can carry, and it takes its own share out again.
        static DEVICE uint32_t count_before(uint32_t bits) {
            uint32_t own = bits - (bits >> 1 & 0x55555555);
            own = (own & 0x33333333) + (own >> 2 & 0x33333333);
            own = (own + (own >> 4)) & 0x0F0F0F0F;
            return warp_scan(own) - own;
        }

        // Gives the element at `next` and moves on, or gives zero. As C++ this would be a branch.
        static DEVICE uint32_t take_if(uint32_t is_stored, uint32_t &next) {
            uint32_t value = 0;
            asm volatile("{ .reg .pred stored; setp.ne.u32 stored, %2, 0;"
                         "@stored ld.shared.u16 %0, [%1]; @stored add.u32 %1, %1, 2; }"
                         : "+r"(value), "+r"(next)
                         : "r"(is_stored)
                         : "memory");
            return value;
        }
    };
};
