// The narrow decode (narrow.cuh) on any card from sm_80 on, with mma.sync. A 16-bit cache has one
// stage, with the next tile waiting in the feeding warps' registers.
#include "kernels/ops/mla_decode/feed.cuh"

namespace {

constexpr int SHARED_BYTES = 99 * 1024; // sm_86, sm_89 and sm_120 give a block no more

struct Portable : PlainEngine, MmaEngine {
    static constexpr int STAGES = 1;

    template <bsk_dtype Type>
    static DEVICE void score(float (&d)[8], const Tile &tile, const Panels<ROWS> &q) {
#pragma unroll 4
        for (int k = 0; k < 4 * PANELS; k++) {
            uint32_t keys[4];
            uint32_t queries[4];
            load_square<false, false>(keys, tile.panel[k / 4], 16 * warp_id(), k % 4 * 2);
            load_square<false, true>(queries, q.panel[k / 4], 0, k % 4 * 2);
            multiply<Type>(d, keys, queries);
        }
    }

    template <bsk_dtype Type, int Bytes>
    static DEVICE void accumulate(float (&d)[ROPE_PANEL][8], const Tile &tile,
                                  const char (&weights)[1][Bytes]) {
#pragma unroll
        for (int k = 0; k < MLA_TILE / 16; k++) {
            uint32_t shares[4];
            load_square<false, true>(shares, *weights, 0, 2 * k);
#pragma unroll
            for (int p = 0; p < ROPE_PANEL; p++) {
                uint32_t values[4];
                load_square<true, true>(values, tile.panel[p], 16 * k, 2 * warp_id());
                multiply<Type>(d[p], values, shares);
            }
        }
    }
};

using Fp8 = CodeEngine<MLA_FP8, 1>;
using Nvfp4 = CodeEngine<MLA_NVFP4, 2>;

const kernel kernels[] = {NARROW_KERNELS(SHARED_BYTES, Portable, 16),
                          NARROW_KERNELS(SHARED_BYTES, Fp8, 16),
                          NARROW_KERNELS(SHARED_BYTES, Nvfp4, 16)};

} // namespace

const kernel_set mla_sm80_kernels = {kernels, COUNT_OF(kernels), false};
