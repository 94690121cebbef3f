// What the narrow kernel's engines (narrow.cuh) for mma.sync share. They take 16 rows.
#pragma once

#include "kernels/common/ptx.cuh"

struct MmaEngine {
    static constexpr int ROWS = 16;

    static DEVICE void take_registers() {
    }

    static DEVICE void give_registers() {
    }

    static DEVICE void fence() {
    }

    // Four 8x8 matrices of the 16x16 square at (row, chunk): down first, or with `Across` across.
    template <bool Transpose, bool Across>
    static DEVICE void load_square(uint32_t (&m)[4], const char *panel, int row, int chunk) {
        int down = Across ? lane_id() / 16 : lane_id() / 8 % 2;
        int across = Across ? lane_id() / 8 % 2 : lane_id() / 16;
        load_matrices<Transpose>(m, shared_address(panel) +
                                        swizzled(row + 8 * down + lane_id() % 8, chunk + across));
    }

    template <bsk_dtype Type>
    static DEVICE void multiply(float (&d)[8], const uint32_t (&a)[4], const uint32_t (&b)[4]) {
        mma<Type>(d, a, b[0], b[1]);
        mma<Type>(d + 4, a, b[2], b[3]);
    }

    static DEVICE void store_transposed(char *to, const uint32_t (&pairs)[4]) {
        auto warp = static_cast<int>(threadIdx.x / WARP);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            char *eight_tokens = to + swizzled(i / 2 * 8 + lane_id() / 4, 2 * warp + i % 2);
            reinterpret_cast<uint32_t *>(eight_tokens)[lane_id() % 4] = transpose_matrix(pairs[i]);
        }
    }
};
