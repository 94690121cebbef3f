// GEMM with INT8 weights, on Hopper.
#include "kernels/formats/sparse24/loader_sm90.cuh"
#include "kernels/ops/gemm/packed/persistent.cuh"
#include "kernels/ops/gemm/packed/stream_sm90.cuh"

static const kernel int8_kernels[] = {
    persistent_kernel<WideTile<Strips<BSK_I8>>>(), STREAM_SM90_KERNELS(Strips<BSK_I8>),
    persistent_kernel<WideTile<Sparse24<BSK_I8>>>(), STREAM_SM90_KERNELS(Sparse24<BSK_I8>)};
const kernel_set int8_sm90_kernels = {int8_kernels, COUNT_OF(int8_kernels), true};
