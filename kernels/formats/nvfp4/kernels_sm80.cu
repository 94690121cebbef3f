// GEMM with NVFP4 weights, on any card.
#include "kernels/formats/nvfp4/traits.cuh"
#include "kernels/ops/gemm/packed/stream_sm80.cuh"

template <bsk_dtype Type, bool Transposed>
struct MmaLoader<Nvfp4<Type>, Transposed> : TileCells<Nvfp4<Type>, Transposed, 1> {
    using Base = TileCells<Nvfp4<Type>, Transposed, 1>;
    using Base::Base;

    DEVICE Weights load_weights(int k_block) const {
        Weights weights;
        nvfp4_operand<Type>(
            weights.a,
            Base::template word<uint32_t>(this->tile, this->thread() * K_BLOCKS + k_block),
            Base::template word<uint16_t>(this->tile + NVFP4_TILE_SCALES_AT,
                                          this->thread() / 4 * K_BLOCKS + k_block),
            0);
        return weights;
    }

    static DEVICE void add(float *d, const Weights &w, const uint32_t (&b)[4], int) {
        mma<Type>(d, w.a, b[0], b[1]);
    }
};

static const kernel nvfp4_kernels[] = {STREAM_SM80_KERNELS(Nvfp4<BSK_F16>, COARSE_GROUP),
                                       STREAM_SM80_KERNELS(Nvfp4<BSK_BF16>, COARSE_GROUP)};
const kernel_set nvfp4_sm80_kernels = {nvfp4_kernels, COUNT_OF(nvfp4_kernels), false};
