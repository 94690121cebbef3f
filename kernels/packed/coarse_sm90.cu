// The persistent kernel (persistent.cuh) in tiles of 128 features by 256 tokens.
#include "kernels/packed/persistent.cuh"

namespace {

const kernel kernels[] = {PERSISTENT_KERNELS(WideTile<Strips<BSK_F16>>),
                          PERSISTENT_KERNELS(WideTile<Strips<BSK_BF16>>)};

} // namespace

const kernel_set coarse_kernels = {kernels, COUNT_OF(kernels), true};
