// Loads 2:4 tiles for wgmma.
#pragma once

#include "kernels/formats/sparse24/traits.cuh"
#include "kernels/ops/gemm/packed/tiles.cuh"

template <bsk_dtype Type>
struct WgmmaLoader<Sparse24<Type>> {
    using Format = Sparse24<Type>;

    template <Major X, class Run>
    static DEVICE void with_operands(const Operands<X> &at, uint32_t, int share, Run run) {
        constexpr bool HALF = dtype_is_half(Type);
        auto kept = at.w + share * Format::TILE_BYTES;
        uint2 places;
        if constexpr (HALF)
            places.x = places.y =
                tile_words<Format, uint32_t>(at, share, SPARSE24_PLACES_AT, at.thread);
        else
            places = tile_words<Format, uint2>(at, share, SPARSE24_PLACES_AT, at.thread);
        run([&](auto &d, Operand<X> x, bool add) {
            wgmma_begin();
            wgmma<Type>(d, SparseOperand<0>{kept, places.x}, x, add);
            wgmma<Type>(d, SparseOperand<HALF>{kept + COARSE_STRIP_BYTES, places.y},
                        x.at_k_block(2), true);
            wgmma_commit();
        });
    }
};
