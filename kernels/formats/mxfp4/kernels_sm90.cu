// GEMM with MXFP4 weights, on Hopper.
#include "kernels/formats/nvfp4/traits.cuh"
#include "kernels/ops/gemm/packed/sm90_kernels.cuh"

static const kernel mxfp4_kernels[] = {SM90_KERNELS(Mxfp4<BSK_F16>), SM90_KERNELS(Mxfp4<BSK_BF16>)};
const kernel_set mxfp4_sm90_kernels = {mxfp4_kernels, COUNT_OF(mxfp4_kernels), true};
