// The scale of one K tile's sums, for a weight with block scales and an x with group scales.
#pragma once

#include "kernels/common/epilogue.cuh"
#include "kernels/formats/layout.h"

// A K tile's sums for one token are multiplied by this, and by the token's own scale.
DEVICE float block_scale(const matrix &block_scales, Corner at, k_tile k_tile) {
    return scale_at(&block_scales, at.batch, at.feature / SCALE_BLOCK, k_tile.column / K_TILE_COLS);
}

// One token's group scales, which may be absent.
class TokenScales {
  public:
    TokenScales() = default;

    DEVICE TokenScales(const matrix &scales, int batch, int token)
        : first(reinterpret_cast<const float *>(scales.data)), stride(scales.col_stride) {
        if (first)
            first += batch * scales.batch_stride + token * scales.row_stride;
    }

    // With an `offset`, it is another token's.
    DEVICE float of(k_tile k_tile, int64_t offset = 0) const {
        return first ? first[k_tile.column / K_TILE_COLS * stride + offset] : 1;
    }

  private:
    const float *first;
    int64_t stride;
};

// By a whole warp, whose lanes each have every 32nd token. The time of this sets the kernel's, so
// all of the loads start before any store.
template <int Count, class Load>
DEVICE void store_k_tile_scales(char *to, float block_scale, Load load) {
    float scales[Count];
#pragma unroll
    for (int i = 0; i < Count; i++)
        scales[i] = load(i);
#pragma unroll
    for (int i = 0; i < Count; i++)
        reinterpret_cast<float *>(to)[i * WARP + lane_id()] = block_scale * scales[i];
}
