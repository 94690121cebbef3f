// GEMM with int8a16 weights, on any card.
#include "kernels/formats/grouped/traits.cuh"
#include "kernels/ops/gemm/packed/stream_sm80.cuh"

static const kernel int8a16_kernels[] = {STREAM_SM80_KERNELS(Int8A16<BSK_F16>, COARSE_GROUP),
                                         STREAM_SM80_KERNELS(Int8A16<BSK_BF16>, COARSE_GROUP)};
const kernel_set int8a16_sm80_kernels = {int8a16_kernels, COUNT_OF(int8a16_kernels), false};
