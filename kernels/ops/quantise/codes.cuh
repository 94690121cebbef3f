// Turns runs of values into 8-bit codes, and finds their scales.
//
// Magnitudes are compared by their bits, which keeps their order and puts NaN last.
#pragma once

#include "kernels/common/line.cuh"
#include "kernels/formats/element.h"

// Four codes. Hopper's instruction rounds and saturates as float_to_e4m3() does.
template <bsk_dtype Code>
DEVICE uint32_t codes_of(const float *values) {
#if __CUDA_ARCH__ >= 890
    constexpr bool CONVERTS_TO_E4M3 = true;
#else
    constexpr bool CONVERTS_TO_E4M3 = false;
#endif
    uint32_t codes = 0;
    if constexpr (Code == BSK_E4M3 && CONVERTS_TO_E4M3) {
        asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
            "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
            : "=r"(codes)
            : "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]));
    } else {
#pragma unroll
        for (int i = 0; i < 4; i++)
            codes |= element_nearest(values[i], Code) << 8 * i;
    }
    return codes;
}

template <class Run>
DEVICE uint2 codes_of(const Run &run, float scale, bsk_dtype code) {
    float values[RUN];
#pragma unroll
    for (int i = 0; i < RUN; i++)
        values[i] = run[i] / scale;
    return code == BSK_I8 ? uint2{codes_of<BSK_I8>(values), codes_of<BSK_I8>(values + 4)}
                          : uint2{codes_of<BSK_E4M3>(values), codes_of<BSK_E4M3>(values + 4)};
}

template <class Run>
DEVICE uint32_t largest_of(const Run &run) {
    uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < RUN; i++)
        largest = max(largest, float_bits(run[i]) & INT32_MAX);
    return largest;
}

// Of the SCALE_BLOCK columns that half a warp has.
DEVICE uint32_t largest_in_group(uint32_t mine) {
    constexpr int LANES = SCALE_BLOCK / RUN;
    return __reduce_max_sync(((1U << LANES) - 1) << (lane_id() & LANES), mine);
}

template <int Warps>
DEVICE uint32_t largest_in_block(uint32_t mine, uint32_t (&by_warp)[Warps]) {
    by_warp[warp_id()] = __reduce_max_sync(ALL_LANES, mine);
    __syncthreads();
    return __reduce_max_sync(ALL_LANES, by_warp[lane_id() % Warps]);
}
