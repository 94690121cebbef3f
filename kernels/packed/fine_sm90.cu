// The persistent kernel (persistent.cuh) in tiles of 256 features by 128 tokens.
#include "kernels/packed/persistent.cuh"

namespace {

template <bsk_dtype Type, int Side>
using Tile = FineTile<Type, Side, 128, 2>;

const kernel kernels[] = {
    PERSISTENT_KERNELS(Tile<BSK_F16, 16>), PERSISTENT_KERNELS(Tile<BSK_BF16, 16>),
    PERSISTENT_KERNELS(Tile<BSK_F16, 32>), PERSISTENT_KERNELS(Tile<BSK_BF16, 32>)};

} // namespace

const kernel_set fine_kernels = {kernels, COUNT_OF(kernels), true};
