// GEMM with INT4 weights, on any card.
#include "kernels/formats/grouped/traits.cuh"
#include "kernels/ops/gemm/packed/stream_sm80.cuh"

static const kernel int4_kernels[] = {STREAM_SM80_KERNELS(Int4<BSK_F16>, COARSE_GROUP),
                                      STREAM_SM80_KERNELS(Int4<BSK_BF16>, COARSE_GROUP),
                                      STREAM_SM80_KERNELS(Int4Sparse24<BSK_F16>, COARSE_GROUP),
                                      STREAM_SM80_KERNELS(Int4Sparse24<BSK_BF16>, COARSE_GROUP)};
const kernel_set int4_sm80_kernels = {int4_kernels, COUNT_OF(int4_kernels), false};
