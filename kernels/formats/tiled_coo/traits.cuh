// The tiled coordinate form for the kernels. A warp scatters its entries among zeros in shared
// memory, loads its registers from there, and puts the zeros back.
#pragma once

#include "kernels/formats/tiled_coo/codec.h"
#include "kernels/formats/traits.cuh"

template <bsk_dtype Type>
struct TiledCoo : ScatteredTraits<Type, TILED_COO, TILED_COO_MOST_BYTES> {
    class Expander {
      public:
        DEVICE explicit Expander(const ScatteredSource &from) : zeros(from.zeros) {
            auto *k_tile = reinterpret_cast<const uint8_t *>(from.k_tile);
            tiled_coo_list list = tiled_coo_list_of(k_tile, from.bytes, from.thread / WARP);
            count = list.end - list.first;
            index = list.first + lane_id();
            words = tiled_coo_words(k_tile, index);
            first_round = round_from(0);
        }

        // A list of more than one round is rare, and then clearing every place is the quicker.
        DEVICE void expand(uint32_t (&a)[K_BLOCKS][4]) const {
            __syncwarp();
            scatter(first_round, 0xFFFF);
#pragma unroll 1
            for (int pass = PASSES; pass * WARP < count; pass += PASSES)
                scatter(round_from(pass), 0xFFFF);
            __syncwarp();
#pragma unroll
            for (int k_block = 0; k_block < K_BLOCKS; k_block++)
                reinterpret_cast<Words<4> &>(a[k_block]) =
                    reinterpret_cast<const Words<4> *>(zeros)[k_block * WARP + lane_id()];
            __syncwarp();
            if (count > PASSES * WARP)
                clear_zeros<TiledCoo>(zeros, 0);
            else
                scatter(first_round, 0);
        }

      private:
        static constexpr int PASSES = 4; // in a round, which is enough for a density of 12%

        struct Round {
            uint32_t entries[PASSES];
            int left; // of the list's entries, from this lane's first on
        };

        char *zeros;
        int count;
        unsigned index; // of this lane's first entry
        const uint32_t *words;
        Round first_round;

        // A pass's entries fill whole words.
        DEVICE Round round_from(int pass) const {
            Round round = {{}, count - pass * WARP - lane_id()};
#pragma unroll
            for (int i = 0; i < PASSES; i++)
                if (i * WARP < round.left)
                    round.entries[i] =
                        tiled_coo_entry(words + (pass + i) * TILED_COO_ENTRY_BITS, index);
            return round;
        }

        // Stores the bits of each value that are in the mask.
        DEVICE void scatter(const Round &round, element mask) const {
#pragma unroll
            for (int i = 0; i < PASSES; i++)
                if (i * WARP < round.left)
                    reinterpret_cast<element *>(zeros)[tiled_coo_entry_place(round.entries[i])] =
                        round.entries[i] & mask;
        }
    };
};
