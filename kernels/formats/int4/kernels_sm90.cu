// GEMM with INT4 weights, on Hopper.
#include "kernels/formats/grouped/traits.cuh"
#include "kernels/ops/gemm/packed/sm90_kernels.cuh"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments go into templates
#define NARROW_KERNELS(Format)                                                                     \
    STREAM_KERNEL(16, Format), STREAM_KERNEL(32, Format), MERGED_STREAM_KERNEL(Format)
#define KERNELS(Format)                                                                            \
    SM90_KERNELS(Format), NARROW_KERNELS(Format::Symmetric), NARROW_KERNELS(Format::Asymmetric)
// NOLINTEND(bugprone-macro-parentheses)

static const kernel int4_kernels[] = {KERNELS(Int4<BSK_F16>), KERNELS(Int4<BSK_BF16>),
                                      KERNELS(Int4Sparse24<BSK_F16>),
                                      KERNELS(Int4Sparse24<BSK_BF16>)};
const kernel_set int4_sm90_kernels = {int4_kernels, COUNT_OF(int4_kernels), true};
