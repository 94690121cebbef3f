// The scale of one K tile's sums, for a weight with block scales and an x with group scales.
#pragma once

#include "kernels/common/epilogue.cuh"
#include "kernels/formats/layout.h"

// What a K tile's sums for one token are multiplied by.
DEVICE float k_tile_scale(const matrix &block_scales, const matrix &group_scales, Corner at,
                          k_tile k_tile) {
    int group = k_tile.column / K_TILE_COLS;
    return scale_at(&block_scales, at.batch, at.feature / SCALE_BLOCK, group) *
           scale_at(&group_scales, at.batch, at.token, group);
}
