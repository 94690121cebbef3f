// GEMM with weights in the tiled coordinate form, on any card.
#include "kernels/formats/tiled_coo/traits.cuh"
#include "kernels/ops/gemm/packed/stream_sm80.cuh"

static const kernel tiled_coo_kernels[] = {STREAM_SM80_KERNELS(TiledCoo<BSK_F16>, COARSE_GROUP),
                                           STREAM_SM80_KERNELS(TiledCoo<BSK_BF16>, COARSE_GROUP)};
const kernel_set tiled_coo_sm80_kernels = {tiled_coo_kernels, COUNT_OF(tiled_coo_kernels), false};
