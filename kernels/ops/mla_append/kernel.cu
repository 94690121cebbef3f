// Writes new tokens into the cache: a warp a token, and a lane a share of it.
#include "kernels/ops/by_token.cuh"
#include "kernels/ops/mla_append/append.h"

namespace {

struct Append : ShortKernel {
    using Parameters = mla_append;
    static constexpr int THREADS = MLA_SHARES;

    static int64_t blocks_a_token(const mla_append &, int64_t) {
        return 1;
    }

    static DEVICE void run(const mla_append &job, TokenBlock block) {
        mla_slot slot = mla_read_slot(&job, block.token, block.status);
        if (slot.page >= 0)
            mla_write_share(&job.cache, slot, mla_token_to_append(&job, block.token), lane_id());
    }
};

const kernel kernels[] = {MERGED_KERNELS(ByToken<Append>)};

} // namespace

const kernel_set mla_append_kernels = {kernels, COUNT_OF(kernels), false};

bool mla_append_launch(const gpu_context *context, const launch *launch, kernel_status *statuses,
                       error *error) {
    return launch_by_token<Append>(context, kernels, launch, statuses, error);
}
