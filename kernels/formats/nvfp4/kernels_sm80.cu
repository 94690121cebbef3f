// GEMM with NVFP4 weights, on any card.
#include "kernels/formats/nvfp4/traits.cuh"
#include "kernels/ops/gemm/packed/stream_sm80.cuh"

static const kernel nvfp4_kernels[] = {STREAM_SM80_KERNELS(Nvfp4<BSK_F16>, COARSE_GROUP),
                                       STREAM_SM80_KERNELS(Nvfp4<BSK_BF16>, COARSE_GROUP)};
const kernel_set nvfp4_sm80_kernels = {nvfp4_kernels, COUNT_OF(nvfp4_kernels), false};
