// What a kernel knows of its weight's format when it is compiled.
#pragma once

#include "kernels/common/ptx.cuh"
#include "kernels/formats/grouped/layout.h"
#include "kernels/formats/scattered_tile.h"

// A tile in shared memory, as one thread of its warpgroup is to widen it.
struct TileSource {
    const char *tile;
    unsigned thread;
    const grouped_layout &shape;
};

// A K tile in shared memory, as one of its 256 threads is to expand it.
struct ScatteredSource {
    const char *k_tile;
    int bytes;
    unsigned thread;
    char *zeros; // the warp's own, which it leaves as they were
};

// With a TileBytes of 0 the weight lies in strips. Otherwise each K tile is two whole tiles, of
// at most that size.
template <bsk_dtype Weight, bool TwoOfFour, bsk_dtype Token, int TileBytes>
struct FormatTraits {
    static constexpr bsk_dtype W = Weight, X = Token;
    static constexpr bool SPARSE = TwoOfFour, TILED = TileBytes > 0;
    static constexpr bool SCALED = !dtype_is_half(W);               // in the epilogue
    static constexpr bool K_TILE_SCALED = W == BSK_E4M3 && !SPARSE; // given block scales
    // Its codes become the type of x in registers, through its class Widener. A thread makes one
    // from a TileSource. Its operand(a, step) gives the fragment for one K block, or with 2:4 for
    // two. Then it also has the metadata, as places().
    static constexpr bool WIDENS = W != X;
    static constexpr bool PROMOTES = W == BSK_E4M3; // see CoarseTile
    static constexpr known_groups GROUPS = ANY_GROUPS;
    static constexpr scattering SCATTERED = NOT_SCATTERED;
    static constexpr bool EXPANDS = false; // see ScatteredTraits
    static constexpr int ZEROS_BYTES = 0;  // of shared memory, for each warp that multiplies
    static constexpr int TILE_BYTES = TileBytes;
    static constexpr int MOST_BYTES = TILED ? 2 * TILE_BYTES : K_TILE_BYTES; // of a K tile
    using Sum = SumOf<X>;

    template <class Strips>
    static DEVICE int k_tile_bytes(const layout &layout, Strips strips, int strip_rows) {
        return TILED ? 2 * layout.tile_bytes : k_tile_cells(strips, strip_rows) * CELL_BYTES;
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

// A form that expands has a class Expander. All of a warp's threads make one together, from a
// ScatteredSource. Its expand(a) gives the fragments for the four K blocks.
template <bsk_dtype Type, scattering Form, int MostBytes>
struct ScatteredTraits : FormatTraits<Type, false, Type, MostBytes / 2> {
    static constexpr scattering SCATTERED = Form;
    static constexpr bool EXPANDS = true;
    static constexpr int ZEROS_BYTES = zeros_bytes(Form);

    static DEVICE int k_tile_bytes(const layout &, uint64_t strips, int) {
        return sized_k_tile_bytes(strips);
    }
};

// Clears and gives the zeros of the `warp`th of the warps whose zeros lie from `first` on.
template <class Format>
DEVICE char *clear_zeros(char *first, int warp) {
    char *own = first + warp * Format::ZEROS_BYTES;
#pragma unroll
    for (int i = 0; i < Format::ZEROS_BYTES / 16; i += WARP)
        reinterpret_cast<uint4 *>(own)[i + lane_id()] = {};
    return own;
}

// FP8 whose sums stay in the tensor cores, as BSK_GEMM_FAST_ACCUMULATION allows.
template <class Exact>
struct FastAccumulation : Exact {
    static constexpr bool PROMOTES = false, K_TILE_SCALED = false;
};
