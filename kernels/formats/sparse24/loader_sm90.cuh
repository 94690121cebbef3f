// Loads 2:4 tiles for wgmma.
#pragma once

#include "kernels/formats/sparse24/traits.cuh"
#include "kernels/ops/gemm/packed/tiles.cuh"

// The metadata lies in registers, which the next K tile's would overwrite, so nothing stays
// pending.
template <class Format, int Tokens>
struct WgmmaLoader<Format, Tokens, false, true> {
    static constexpr int PENDING = 0;

    template <Major X, class Run>
    static DEVICE void with_operands(const Operands<X> &at, uint32_t, int share, Run run) {
        constexpr bool HALF = dtype_is_half(Format::X);
        using Places = Words<HALF ? 1 : 2>;
        int offset = share * Format::TILE_BYTES;
        auto kept = at.w + offset;
        auto places =
            reinterpret_cast<const Places *>(at.bytes + offset + SPARSE24_PLACES_AT)[at.thread];
        run([&](auto &d, Operand<X> x, bool add) {
            wgmma_begin();
            wgmma<Format::X>(d, SparseOperand<0>{kept, places.at[0]}, x, add);
            wgmma<Format::X>(d, SparseOperand<HALF>{kept + COARSE_STRIP_BYTES, places.at[!HALF]},
                             x.at_k_block(2), true);
            wgmma_commit();
        });
    }
};
