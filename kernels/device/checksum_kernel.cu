/* The grid strides over 16-byte units. Each warp adds its threads' sums to the total. */
#include "kernels/device/checksum_kernel.h"

#include "kernels/common/ptx.cuh"
#include "kernels/device/checksum.h"

namespace {

constexpr int THREADS = 256;
constexpr int BLOCKS_A_MULTIPROCESSOR = 8;

__global__ __launch_bounds__(THREADS) void add_terms(const __grid_constant__ checksum_slice slice) {
    static_assert(sizeof(ulonglong2) == CHECKSUM_UNIT);
    const auto *units = reinterpret_cast<const ulonglong2 *>(slice.data);
    uint64_t stride = uint64_t{gridDim.x} * THREADS;
    unsigned long long sum = 0;
#pragma unroll 4
    for (uint64_t i = slice.begin + uint64_t{blockIdx.x} * THREADS + threadIdx.x; i < slice.end;
         i += stride) {
        ulonglong2 unit = units[i];
        sum +=
            checksum_term(unit.x, 2 * i, slice.key) + checksum_term(unit.y, 2 * i + 1, slice.key);
    }
    for (int mask = WARP / 2; mask; mask /= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, mask);
    if (lane_id() == 0)
        atomicAdd(slice.sum, sum);
}

const kernel kernels[] = {kernel_of(add_terms, THREADS)};

} // namespace

const kernel_set checksum_kernels = {kernels, COUNT_OF(kernels), false};

bool checksum_launch(const gpu_context *context, checksum_slice slice, error *error) {
    int64_t blocks = min64(ceil_div(static_cast<int64_t>(slice.end - slice.begin), THREADS),
                           int64_t{context->gpu->multiprocessors} * BLOCKS_A_MULTIPROCESSOR);
    return gpu_launch(context, kernels, {blocks}, &slice, error);
}
