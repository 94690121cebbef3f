// GEMM with FP8 weights, on Hopper.
#include "kernels/formats/sparse24/loader_sm90.cuh"
#include "kernels/ops/gemm/packed/sm90_kernels.cuh"

static const kernel fp8_kernels[] = {SM90_8_BIT_KERNELS(Strips<BSK_E4M3>),
                                     SM90_8_BIT_KERNELS(Sparse24<BSK_E4M3>),
                                     PERSISTENT_KERNELS(FastAccumulation<Strips<BSK_E4M3>>),
                                     PERSISTENT_KERNELS(FastAccumulation<Sparse24<BSK_E4M3>>)};
const kernel_set fp8_sm90_kernels = {fp8_kernels, COUNT_OF(fp8_kernels), true};
