// The narrow decode (narrow.cuh) on any card from sm_80 on: mma.sync, 16 rows, and one stage, with
// the next tile waiting in the feeding warps' registers.
#include "kernels/ops/mla_decode/feed.cuh"

namespace {

constexpr int ROWS = 16;

struct Portable {
    static constexpr int STAGES = 1;
    static constexpr int SHARED_BYTES = 99 * 1024; // sm_86, sm_89 and sm_120 give a block no more

    static DEVICE void take_registers() {
    }

    static DEVICE void give_registers() {
    }

    static DEVICE void fence() {
    }

    template <class... Sums>
    static DEVICE void begin(Sums &...) {
    }

    template <class... Sums>
    static DEVICE void finish(Sums &...) {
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

    template <bsk_dtype Type>
    static DEVICE void score(float (&d)[8], const Tile &tile, const Panels<ROWS> &q, int first,
                             int panels) {
#pragma unroll 4
        for (int k = 4 * first; k < 4 * (first + panels); k++) {
            uint32_t keys[4];
            uint32_t queries[4];
            load_square<false, false>(keys, tile.panel[k / 4], 16 * warp_id(), k % 4 * 2);
            load_square<false, true>(queries, q.panel[k / 4], 0, k % 4 * 2);
            multiply<Type>(d, keys, queries);
        }
    }

    template <bsk_dtype Type, int Weightings, int Bytes>
    static DEVICE void accumulate(float (&d)[ROPE_PANEL][8], const Tile &tile,
                                  const char (&weights)[Weightings][Bytes]) {
        constexpr int panels = ROPE_PANEL / Weightings;
#pragma unroll
        for (int i = 0; i < Weightings * MLA_TILE / 16; i++) {
            int k = i / Weightings;
            uint32_t shares[4];
            load_square<false, true>(shares, weights[i % Weightings], 0, 2 * k);
#pragma unroll
            for (int p = i % Weightings * panels; p < (i % Weightings + 1) * panels; p++) {
                uint32_t values[4];
                load_square<true, true>(values, tile.panel[p], 16 * k, 2 * warp_id());
                multiply<Type>(d[p], values, shares);
            }
        }
    }

    static DEVICE void store_transposed(char *to, const uint32_t (&pairs)[4]) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            int row = i / 4 * 8 + lane_id() % 4 * 2 + i % 2;
            char *eight_tokens = to + swizzled(row, 2 * warp_id() + i / 2 % 2);
            reinterpret_cast<uint16_t *>(eight_tokens)[lane_id() / 4] = pairs[i / 2] >> i % 2 * 16;
        }
    }
};

const kernel kernels[] = {NARROW_KERNELS(Portable, BSK_F16, ROWS),
                          NARROW_KERNELS(Portable, BSK_BF16, ROWS)};

} // namespace

const kernel_set mla_sm80_kernels = {kernels, COUNT_OF(kernels), false};
