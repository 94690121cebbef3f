// GEMM with F16 and BF16 weights, on Hopper. Only these have the forms of small squares.
#include "kernels/formats/sparse24/loader_sm90.cuh"
#include "kernels/ops/gemm/packed/sm90_kernels.cuh"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments go into templates
#define FINE_KERNELS(type, side)                                                                   \
    persistent_kernel<FineTile<type, side, 128>>(),                                                \
        persistent_kernel<FineTile<type, side, 128>, Major::mn>(),                                 \
        stream_sm90_kernel<FineTile<type, side, 64>>()
#define KERNELS(type)                                                                              \
    SM90_KERNELS(Strips<type>), SM90_KERNELS(Sparse24<type>), FINE_KERNELS(type, 16),              \
        FINE_KERNELS(type, 32)
// NOLINTEND(bugprone-macro-parentheses)

static const kernel f16_kernels[] = {KERNELS(BSK_F16)};
const kernel_set f16_sm90_kernels = {f16_kernels, COUNT_OF(f16_kernels), true};

static const kernel bf16_kernels[] = {KERNELS(BSK_BF16)};
const kernel_set bf16_sm90_kernels = {bf16_kernels, COUNT_OF(bf16_kernels), true};
