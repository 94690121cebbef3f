// GEMM with weights in the bitmap form, on any card.
#include "kernels/formats/bitmap/traits.cuh"
#include "kernels/ops/gemm/packed/stream_sm80.cuh"

static const kernel bitmap_kernels[] = {STREAM_SM80_KERNELS(Bitmap<BSK_F16>, COARSE_GROUP),
                                        STREAM_SM80_KERNELS(Bitmap<BSK_BF16>, COARSE_GROUP)};
const kernel_set bitmap_sm80_kernels = {bitmap_kernels, COUNT_OF(bitmap_kernels), false};
