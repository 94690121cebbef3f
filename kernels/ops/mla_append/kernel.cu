// Writes new tokens into the cache: a warp a token, and a lane a share of it (append.h).
#include "kernels/common/gpu.h"
#include "kernels/common/ptx.cuh"
#include "kernels/ops/mla_append/append.h"

namespace {

constexpr int WARPS = 4;
static_assert(MLA_SHARES == WARP);

struct Parameters {
    mla_append append;
    kernel_status *status;
};

__global__ void mla_append_kernel(const __grid_constant__ Parameters p) {
    int index = static_cast<int>(blockIdx.x) * WARPS + warp_id();
    if (index >= p.append.batch * p.append.tokens)
        return;
    mla_slot slot = mla_read_slot(&p.append, index, p.status);
    if (slot.page >= 0)
        mla_write_share(&p.append, index, slot, lane_id());
}

const kernel kernels[] = {kernel_of(mla_append_kernel, WARPS *WARP)};

} // namespace

const kernel_set mla_append_kernels = {kernels, COUNT_OF(kernels), false};

bool mla_append_launch(const gpu_context *context, const launch *launch, kernel_status *status,
                       error *error) {
    const auto *append = static_cast<const mla_append *>(job_parameters(launch->jobs[0]));
    Parameters p = {*append, status};
    return gpu_launch(context, kernels, {ceil_div(append->batch * append->tokens, WARPS)}, &p,
                      error);
}
