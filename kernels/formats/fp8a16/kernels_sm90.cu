// GEMM with fp8a16 weights, on Hopper.
#include "kernels/formats/grouped/traits.cuh"
#include "kernels/ops/gemm/packed/sm90_kernels.cuh"

static const kernel fp8a16_kernels[] = {SM90_KERNELS(Fp8A16<BSK_F16>),
                                        SM90_KERNELS(Fp8A16<BSK_BF16>)};
const kernel_set fp8a16_sm90_kernels = {fp8a16_kernels, COUNT_OF(fp8a16_kernels), true};
