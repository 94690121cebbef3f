// GEMM with INT8 weights, on Hopper.
#include "kernels/formats/sparse24/loader_sm90.cuh"
#include "kernels/ops/gemm/packed/sm90_kernels.cuh"

static const kernel int8_kernels[] = {SM90_8_BIT_KERNELS(Strips<BSK_I8>),
                                      SM90_8_BIT_KERNELS(Sparse24<BSK_I8>)};
const kernel_set int8_sm90_kernels = {int8_kernels, COUNT_OF(int8_kernels), true};
