// GEMM with weights in the bitmap form, on Hopper.
#include "kernels/formats/bitmap/traits.cuh"
#include "kernels/ops/gemm/packed/sm90_kernels.cuh"

static const kernel bitmap_kernels[] = {SCATTERED_SM90_KERNELS(Bitmap<BSK_F16>),
                                        SCATTERED_SM90_KERNELS(Bitmap<BSK_BF16>)};
const kernel_set bitmap_sm90_kernels = {bitmap_kernels, COUNT_OF(bitmap_kernels), true};
