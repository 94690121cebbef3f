// GEMM with MXFP4 weights, on any card.
#include "kernels/formats/nvfp4/traits.cuh"
#include "kernels/ops/gemm/packed/stream_sm80.cuh"

static const kernel mxfp4_kernels[] = {STREAM_SM80_KERNELS(Mxfp4<BSK_F16>, COARSE_GROUP),
                                       STREAM_SM80_KERNELS(Mxfp4<BSK_BF16>, COARSE_GROUP)};
const kernel_set mxfp4_sm80_kernels = {mxfp4_kernels, COUNT_OF(mxfp4_kernels), false};
