// GEMM with fp8a16 weights, on any card.
#include "kernels/formats/grouped/traits.cuh"
#include "kernels/ops/gemm/packed/stream_sm80.cuh"

static const kernel fp8a16_kernels[] = {STREAM_SM80_KERNELS(Fp8A16<BSK_F16>, COARSE_GROUP),
                                        STREAM_SM80_KERNELS(Fp8A16<BSK_BF16>, COARSE_GROUP)};
const kernel_set fp8a16_sm80_kernels = {fp8a16_kernels, COUNT_OF(fp8a16_kernels), false};
