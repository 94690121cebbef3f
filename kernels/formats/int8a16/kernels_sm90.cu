// GEMM with int8a16 weights, on Hopper.
#include "kernels/formats/grouped/traits.cuh"
#include "kernels/ops/gemm/packed/sm90_kernels.cuh"

static const kernel int8a16_kernels[] = {SM90_KERNELS(Int8A16<BSK_F16>),
                                         SM90_KERNELS(Int8A16<BSK_BF16>)};
const kernel_set int8a16_sm90_kernels = {int8a16_kernels, COUNT_OF(int8a16_kernels), true};
