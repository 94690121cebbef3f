// What a kernel knows of its weight's format when it is compiled.
#pragma once

#include "kernels/common/ptx.cuh"
#include "kernels/formats/strips.h"

// With a TileBytes of 0 the weight lies in strips. Otherwise each K tile is two whole tiles.
template <bsk_dtype Weight, bool TwoOfFour, bsk_dtype Token, int TileBytes>
struct FormatTraits {
    static constexpr bsk_dtype W = Weight, X = Token;
    static constexpr bool SPARSE = TwoOfFour, TILED = TileBytes > 0;
    static constexpr bool SCALED = !dtype_is_half(W);               // in the epilogue
    static constexpr bool K_TILE_SCALED = W == BSK_E4M3 && !SPARSE; // given block scales
    static constexpr int TILE_BYTES = TileBytes;
    static constexpr int MOST_BYTES = TILED ? 2 * TILE_BYTES : K_TILE_BYTES; // of a K tile
    using Sum = SumOf<X>;

    template <class Strips>
    static DEVICE int k_tile_bytes(Strips strips, int strip_rows) {
        return TILED ? MOST_BYTES : k_tile_cells(strips, strip_rows) * CELL_BYTES;
    }

    // Where a K tile starts in x.
    static DEVICE int depth_of(k_tile k_tile) {
        return k_tile.column * column_elements(X);
    }

    static DEVICE float value_of(Sum sum) {
        return static_cast<float>(sum);
    }
};

template <bsk_dtype Type>
using Strips = FormatTraits<Type, false, Type, 0>;
