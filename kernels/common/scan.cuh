// Prefix sums of integers, over a warp or a block.
#pragma once

#include "kernels/common/ptx.cuh"

// The sum over this lane and those before it. A shuffle also says whether its lane exists.
DEVICE uint32_t warp_scan(uint32_t value) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2)
        asm volatile(
            "{ .reg .pred exists; .reg .b32 earlier;"
            "shfl.sync.up.b32 earlier | exists, %0, %1, 0, -1; @exists add.u32 %0, %0, earlier; }"
            : "+r"(value)
            : "r"(distance));
    return value;
}

// The same for any other integer, in more instructions.
template <class Integer>
DEVICE Integer warp_scan(Integer value) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        Integer earlier = __shfl_up_sync(ALL_LANES, value, distance);
        value += lane_id() >= distance ? earlier : 0;
    }
    return value;
}

// Gives the sum over the threads before this one, and sets the sum over all.
template <int Threads, class Integer>
DEVICE Integer block_scan(Integer value, Integer (&warp_totals)[WARP], Integer &total) {
    int warp = warp_id();
    Integer in_warp = warp_scan(value);
    if (lane_id() == WARP - 1)
        warp_totals[warp] = in_warp;
    __syncthreads();
    Integer over_warps = warp_scan(lane_id() < Threads / WARP ? warp_totals[lane_id()] : 0);
    total = __shfl_sync(ALL_LANES, over_warps, WARP - 1);
    return __shfl_sync(ALL_LANES, over_warps, warp) - warp_totals[warp] + in_warp - value;
}
