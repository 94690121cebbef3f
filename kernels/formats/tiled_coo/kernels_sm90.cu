// GEMM with weights in the tiled coordinate form, on Hopper.
#include "kernels/formats/tiled_coo/traits.cuh"
#include "kernels/ops/gemm/packed/sm90_kernels.cuh"

static const kernel tiled_coo_kernels[] = {SCATTERED_SM90_KERNELS(TiledCoo<BSK_F16>),
                                           SCATTERED_SM90_KERNELS(TiledCoo<BSK_BF16>)};
const kernel_set tiled_coo_sm90_kernels = {tiled_coo_kernels, COUNT_OF(tiled_coo_kernels), true};
