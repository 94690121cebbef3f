// The persistent kernel (persistent.cuh) for 2:4 weights.
#include "kernels/packed/persistent.cuh"

namespace {

const kernel kernels[] = {PERSISTENT_KERNELS(WideTile<Sparse24<BSK_F16>>),
                          PERSISTENT_KERNELS(WideTile<Sparse24<BSK_BF16>>),
                          persistent_kernel<WideTile<Sparse24<BSK_E4M3>>>(),
                          persistent_kernel<WideTile<Sparse24<BSK_I8>>>()};

} // namespace

const kernel_set sparse24_kernels = {kernels, COUNT_OF(kernels), true};
