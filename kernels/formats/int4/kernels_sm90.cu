// GEMM with INT4 weights, on Hopper.
#include "kernels/formats/grouped/traits.cuh"
#include "kernels/ops/gemm/packed/sm90_kernels.cuh"

static const kernel int4_kernels[] = {SM90_KERNELS(Int4<BSK_F16>), SM90_KERNELS(Int4<BSK_BF16>),
                                      SM90_KERNELS(Int4Sparse24<BSK_F16>),
                                      SM90_KERNELS(Int4Sparse24<BSK_BF16>)};
const kernel_set int4_sm90_kernels = {int4_kernels, COUNT_OF(int4_kernels), true};
