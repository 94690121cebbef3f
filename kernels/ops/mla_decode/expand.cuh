// How a warp carries cached tokens into a shared-memory tile of 16-bit values.
//
// Four lanes carry a token, and take turns at its 16-byte chunks. Neighbouring lanes have the same
// quarter of eight different tokens, which keeps their stores free of bank conflicts.
#pragma once

#include "kernels/ops/mla_decode/work.cuh"

constexpr int WARP_TOKENS = 8;

DEVICE int quarter() {
    return lane_id() / WARP_TOKENS;
}

// The tile's chunk for the `part`th of the `Parts` that a lane's chunk of this turn expands to.
template <int Parts>
DEVICE uint4 &expanded(Tile &tile, int row, int turn, int part) {
    // In this form, all of a lane's addresses follow from one.
    int own = quarter() * Parts;
    int constant = turn * 4 * Parts + part;
    uint32_t offset = (own / 8 * PANEL_BYTES + swizzled(row, own % 8)) ^ constant % 8 * 16;
    return *reinterpret_cast<uint4 *>(tile.panel[constant / 8] + offset);
}
