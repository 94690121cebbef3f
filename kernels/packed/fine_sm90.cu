// The persistent kernel (persistent.cuh) in tiles of 256 features by 128 tokens.
#include "kernels/packed/persistent.cuh"

namespace {

using Tile16 = FineTile<16, 128, 2>;
using Tile32 = FineTile<32, 128, 2>;

const kernel kernels[] = {PERSISTENT_KERNELS(Tile16), PERSISTENT_KERNELS(Tile32)};

} // namespace

const kernel_set fine_kernels = {kernels, COUNT_OF(kernels), true};
