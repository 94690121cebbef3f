// The persistent kernel (persistent.cuh) for FP8, INT8 and NVFP4 weights.
#include "kernels/packed/persistent.cuh"

namespace {

const kernel kernels[] = {
    persistent_kernel<WideTile<Strips<BSK_E4M3>>>(), persistent_kernel<WideTile<Strips<BSK_I8>>>(),
    PERSISTENT_KERNELS(WideTile<Nvfp4<BSK_F16>>), PERSISTENT_KERNELS(WideTile<Nvfp4<BSK_BF16>>)};

} // namespace

const kernel_set quantised_kernels = {kernels, COUNT_OF(kernels), true};
