// The persistent kernel (persistent.cuh) in tiles of 128 features by 256 tokens.
#include "kernels/packed/persistent.cuh"

namespace {

using Tile = CoarseTile<256>;

const kernel kernels[] = {PERSISTENT_KERNELS(Tile)};

} // namespace

const kernel_set coarse_kernels = {kernels, COUNT_OF(kernels), true};
