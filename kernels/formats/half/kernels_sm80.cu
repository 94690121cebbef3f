// GEMM with F16 and BF16 weights, on any card.
#include "kernels/formats/sparse24/loader_sm80.cuh"
#include "kernels/ops/gemm/packed/stream_sm80.cuh"

#define KERNELS(type)                                                                              \
    STREAM_SM80_KERNELS(Strips<type>, COARSE_GROUP),                                               \
        STREAM_SM80_KERNELS(Strips<type>, FINE_GROUP),                                             \
        STREAM_SM80_KERNELS(Sparse24<type>, COARSE_GROUP)

static const kernel f16_kernels[] = {KERNELS(BSK_F16)};
const kernel_set f16_sm80_kernels = {f16_kernels, COUNT_OF(f16_kernels), false};

static const kernel bf16_kernels[] = {KERNELS(BSK_BF16)};
const kernel_set bf16_sm80_kernels = {bf16_kernels, COUNT_OF(bf16_kernels), false};
