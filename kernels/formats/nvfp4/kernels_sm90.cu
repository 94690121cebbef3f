// GEMM with NVFP4 weights, on Hopper.
#include "kernels/formats/nvfp4/traits.cuh"
#include "kernels/ops/gemm/packed/persistent.cuh"
#include "kernels/ops/gemm/packed/stream_sm90.cuh"

template <bsk_dtype Type>
struct WgmmaLoader<Nvfp4<Type>> {
    using Format = Nvfp4<Type>;

    template <Major X, class Run>
    static DEVICE void with_operands(const Operands<X> &at, uint32_t, int share, Run run) {
        auto words = tile_words<Format, uint4>(at, share, 0, at.thread);
        auto scales = tile_words<Format, uint2>(at, share, NVFP4_TILE_SCALES_AT, at.quad);
        const uint32_t codes[] = {words.x, words.y, words.z, words.w};
        run([&](auto &d, Operand<X> x, bool) {
            uint32_t a[K_BLOCKS][4];
            wgmma_wait<0>(); // the previous K tile's wgmmas still read these registers
#pragma unroll
            for (int k_block = 0; k_block < K_BLOCKS; k_block++)
                nvfp4_operand<Type>(a[k_block], codes[k_block], k_block < 2 ? scales.x : scales.y,
                                    k_block % 2 * 2);
            pin(reinterpret_cast<int(&)[4 * K_BLOCKS]>(a));
            wgmma_begin();
#pragma unroll
            for (int k_block = 0; k_block < K_BLOCKS; k_block++)
                wgmma<Type>(d, a[k_block], x.at_k_block(k_block), true);
            wgmma_commit();
        });
    }
};

static const kernel nvfp4_kernels[] = {
    PERSISTENT_KERNELS(WideTile<Nvfp4<BSK_F16>>), STREAM_SM90_KERNELS(Nvfp4<BSK_F16>),
    PERSISTENT_KERNELS(WideTile<Nvfp4<BSK_BF16>>), STREAM_SM90_KERNELS(Nvfp4<BSK_BF16>)};
const kernel_set nvfp4_sm90_kernels = {nvfp4_kernels, COUNT_OF(nvfp4_kernels), true};
