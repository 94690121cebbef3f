// GEMM with FP8 weights, on any card.
#include "kernels/formats/sparse24/loader_sm80.cuh"
#include "kernels/ops/gemm/packed/stream_sm80.cuh"

// 2:4 E4M3 runs on the F16 mma, whose fragments are laid out differently. So this loads the
// elements two at a time.
template <>
struct MmaLoader<Sparse24<BSK_E4M3>, false> : TileCells<Sparse24<BSK_E4M3>, false, 1> {
    using TileCells::TileCells;

    DEVICE Weights load_weights(int k_block) const {
        Weights weights = {};
#pragma unroll
        for (int n = 0; n < 4; n++) {
            int row = cell * CELL_ROWS + n % 2 * 8 + lane_id() / 4;
            const char *line =
                tile + k_block / 2 * STRIP_BYTES + 2 * strip_index(row, k_block % 2 * 8);
            weights.a[n] = e4m3_as_f16(word<uint16_t>(line, n / 2 * 4 + lane_id() % 4), 0);
            int nibble = sparse24_nibble(BSK_E4M3, row, 8 * k_block + lane_id() % 2 * 4);
            weights.places |= word<uint16_t>(tile + SPARSE24_PLACES_AT, nibble / 4) << n % 2 * 16;
        }
        return weights;
    }

    static DEVICE Tokens load_tokens(const char *x, int token, int k_block) {
        Tokens tokens;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const char *line =
                x + swizzled(token + i / 4 * 8 + lane_id() / 4, 2 * k_block + i / 2 % 2);
            tokens.b[i / 4][i % 4] =
                e4m3_as_f16(word<uint16_t>(line, i % 2 * 4 + lane_id() % 4), 0);
        }
        return tokens;
    }

    static DEVICE void add(float *d, const Weights &w, const uint32_t (&b)[4], int) {
        mma_sparse<BSK_F16, 0>(d, w.a, w.places, b);
    }
};

static const kernel fp8_kernels[] = {stream_sm80_kernel<Strips<BSK_E4M3>>(),
                                     stream_sm80_kernel<Sparse24<BSK_E4M3>>()};
const kernel_set fp8_sm80_kernels = {fp8_kernels, COUNT_OF(fp8_kernels), false};
