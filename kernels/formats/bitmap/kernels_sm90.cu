// GEMM with weights in the bitmap form, on Hopper.
#include "kernels/formats/bitmap/traits.cuh"
#include "kernels/ops/gemm/packed/sm90_kernels.cuh"

static const kernel bitmap_kernels[] = {
    SM90_KERNELS(Bitmap<BSK_F16>), STREAM_KERNEL(BITMAP_STREAM_TOKENS, Bitmap<BSK_F16>),
    SM90_KERNELS(Bitmap<BSK_BF16>), STREAM_KERNEL(BITMAP_STREAM_TOKENS, Bitmap<BSK_BF16>)};
const kernel_set bitmap_sm90_kernels = {bitmap_kernels, COUNT_OF(bitmap_kernels), true};
