// Loads 2:4 tiles for mma.
#pragma once

#include "kernels/formats/sparse24/traits.cuh"
#include "kernels/ops/gemm/packed/cells.cuh"

template <bsk_dtype Type, bool Transposed>
struct MmaLoader<Sparse24<Type>, Transposed, false, false>
    : TileCells<Sparse24<Type>, Transposed, 2> {
    using Base = TileCells<Sparse24<Type>, Transposed, 2>;
    using Base::Base;
    static constexpr bool HALF = dtype_is_half(Type);

    DEVICE Weights load_weights(int k_block) const {
        Weights weights;
        load_matrices<false>(weights.a, shared_address(this->tile) +
                                            k_block / 2 * Base::STRIP_BYTES +
                                            this->cell * CELL_BYTES + lane_in_cell());
        weights.places =
            Base::template word<uint32_t>(this->tile + SPARSE24_PLACES_AT,
                                          HALF ? this->thread() : 2 * this->thread() + k_block / 2);
        return weights;
    }

    static DEVICE void add(SumOf<Type> *d, const Weights &w, const uint32_t (&b)[4], int k_block) {
        if (k_block == 0)
            mma_sparse<Type, 0>(d, w.a, w.places, b);
        else
            mma_sparse<Type, HALF>(d, w.a, w.places, b);
    }
};
