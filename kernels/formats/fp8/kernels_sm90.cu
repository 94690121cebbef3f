// GEMM with FP8 weights, on Hopper.
#include "kernels/formats/sparse24/loader_sm90.cuh"
#include "kernels/ops/gemm/packed/persistent.cuh"
#include "kernels/ops/gemm/packed/stream_sm90.cuh"

static const kernel fp8_kernels[] = {
    persistent_kernel<WideTile<Strips<BSK_E4M3>>>(), STREAM_SM90_KERNELS(Strips<BSK_E4M3>),
    persistent_kernel<WideTile<Sparse24<BSK_E4M3>>>(), STREAM_SM90_KERNELS(Sparse24<BSK_E4M3>)};
const kernel_set fp8_sm90_kernels = {fp8_kernels, COUNT_OF(fp8_kernels), true};
