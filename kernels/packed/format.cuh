// What a kernel knows of its weight's format when it is compiled.
#pragma once

#include "kernels/common/epilogue.cuh"
#include "kernels/common/narrow_floats.cuh"
#include "kernels/packed/launch.h"

template <bsk_dtype Weight, bool TwoOfFour, bsk_dtype Token>
struct Format {
    static constexpr bsk_dtype W = Weight, X = Token;
    static constexpr bool SPARSE = TwoOfFour;
    static constexpr bool TILED = SPARSE || W == BSK_NVFP4;       // each step is two whole tiles
    static constexpr bool SCALED = !dtype_is_half(W);             // in the epilogue
    static constexpr bool STEP_SCALED = W == BSK_E4M3 && !SPARSE; // if the weight has block scales
    static constexpr int TILE_BYTES = whole_tile_bytes(W);
    static constexpr int MOST_BYTES = TILED ? 2 * TILE_BYTES : STEP_BYTES; // of a step
    static constexpr int ROOM = step_room(W, SPARSE);
    using Sum = SumOf<X>;

    static constexpr uint64_t key(kernel_shape shape) {
        return kernel_key(W, SPARSE, X, shape);
    }

    template <class Strips>
    static DEVICE int step_bytes(Strips strips, int strip_rows) {
        return TILED ? MOST_BYTES : step_cells(strips, strip_rows) * CELL_BYTES;
    }

    // Where a step starts in x.
    static DEVICE int depth_of(step step) {
        return step.column * column_elements(X);
    }

    static DEVICE float value_of(Sum sum) {
        return W == BSK_NVFP4 ? static_cast<float>(sum) * NARROW_GAIN : static_cast<float>(sum);
    }
};

template <bsk_dtype Type>
using Strips = Format<Type, false, Type>;

template <bsk_dtype Type>
using Sparse24 = Format<Type, true, Type>;

template <bsk_dtype Token>
using Nvfp4 = Format<BSK_NVFP4, false, Token>;

// What a step's sums for one token are multiplied by.
DEVICE float step_scale(const matrix &block_scales, const matrix &group_scales, Corner at,
                        step step) {
    int group = step.column / STEP_COLS;
    return scale_at(&block_scales, at.batch, at.feature / SCALE_BLOCK, group) *
           scale_at(&group_scales, at.batch, at.token, group);
}
