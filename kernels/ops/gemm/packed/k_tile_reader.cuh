// Reads a group's entries in the table of K tiles, 32 at a time, with a whole warp.
#pragma once

#include "kernels/common/ptx.cuh"
#include "kernels/ops/gemm/packed/kernel_table.h"
#include "kernels/ops/gemm/packed/work.h"

class KTileReader {
  public:
    // With a `stride` of -1, it goes backwards from the last K tile.
    DEVICE KTileReader(int first, int count, int stride = 1)
        : start(stride > 0 ? first : first + count - 1), count(count), stride(stride) {
    }

    // Call this for each `turn` from 0 on, in order.
    DEVICE k_tile read(const layout &layout, int turn) {
        int mine = turn + lane_id();
        if (turn % WARP == 0 && mine < count) {
            held = layout_k_tile(&layout, start + stride * mine);
            if (layout.k_tiles && mine + WARP < count)
                prefetch_line(&layout.k_tiles[start + stride * (mine + WARP)]);
        }
        auto from_owner = [=](auto value) { return __shfl_sync(ALL_LANES, value, turn % WARP); };
        return {from_owner(held.strips), from_owner(held.offset), from_owner(held.column)};
    }

  private:
    int start, count, stride;
    k_tile held = {};
};

DEVICE const char *strips_of(const layout &layout, k_tile k_tile) {
    return layout.strips + k_tile_at(k_tile);
}
