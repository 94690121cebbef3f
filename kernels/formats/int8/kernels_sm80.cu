// GEMM with INT8 weights, on any card.
#include "kernels/formats/sparse24/loader_sm80.cuh"
#include "kernels/ops/gemm/packed/stream_sm80.cuh"

static const kernel int8_kernels[] = {stream_sm80_kernel<Strips<BSK_I8>>(),
                                      stream_sm80_kernel<Sparse24<BSK_I8>>()};
const kernel_set int8_sm80_kernels = {int8_kernels, COUNT_OF(int8_kernels), false};
