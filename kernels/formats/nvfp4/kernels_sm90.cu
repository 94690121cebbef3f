// GEMM with NVFP4 weights, on Hopper.
#include "kernels/formats/nvfp4/traits.cuh"
#include "kernels/ops/gemm/packed/sm90_kernels.cuh"

static const kernel nvfp4_kernels[] = {SM90_KERNELS(Nvfp4<BSK_F16>), SM90_KERNELS(Nvfp4<BSK_BF16>)};
const kernel_set nvfp4_sm90_kernels = {nvfp4_kernels, COUNT_OF(nvfp4_kernels), true};
