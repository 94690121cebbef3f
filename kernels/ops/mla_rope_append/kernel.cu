// The kernel for MLA's RoPE and append. A token's first warp takes its way into the cache, and each
// later warp one head of its queries. A lane has one pair of RoPE's channels, and a share of a
// token.
#include "kernels/common/line.cuh"
#include "kernels/ops/by_token.cuh"
#include "kernels/ops/mla_rope_append/rope_append.h"

namespace {

constexpr int WARPS = 4;
static_assert(MLA_PAIRS == WARP && MLA_SHARES == WARP);

struct RopeAppend : ShortKernel {
    using Parameters = mla_rope_append;
    static constexpr int THREADS = WARPS * WARP, RUNS = MLA_SHARE / RUN;
    static constexpr bool WARMS = true;

    static int64_t blocks_a_token(const mla_rope_append &job, int64_t) {
        return ceil_div(1 + job.heads, WARPS);
    }

    // With the whole warp.
    static DEVICE void load_latent(const mla_rope_append &job, char *from, uint16_t *to) {
        matrix given = {from, job.dtype, 0, 0, 1};
        int first = lane_id() * MLA_SHARE;
        Run values[RUNS];
        FetchedRun gains[RUNS];
        float squares = 0;
#pragma unroll
        for (int r = 0; r < RUNS; r++) {
            gains[r] = Line(job.gain, 0, 0, job.gain.data ? MLA_LATENT : 0).fetch(first + r * RUN);
            values[r] = Line(given, 0, 0, MLA_LATENT).load(first + r * RUN);
        }
#pragma unroll
        for (int i = 0; i < MLA_SHARE; i++)
            squares = fmaf(values[i / RUN][i % RUN], values[i / RUN][i % RUN], squares);
        float factor = mla_norm_factor(&job, warp_sum(squares));
#pragma unroll
        for (int r = 0; r < RUNS; r++) {
            Run times = gains[r].widened();
#pragma unroll
            for (int i = 0; job.gain.data && i < RUN; i++)
                values[r].values[i] = values[r][i] * factor * times[i];
            if (job.dtype == BSK_F16)
                reinterpret_cast<StoredRun<BSK_F16> *>(to + first)[r] =
                    StoredRun<BSK_F16>::of(values[r]);
            else
                reinterpret_cast<StoredRun<BSK_BF16> *>(to + first)[r] =
                    StoredRun<BSK_BF16>::of(values[r]);
        }
    }

    static DEVICE void run(const mla_rope_append &job, TokenBlock block) {
        __shared__ __align__(16) uint16_t latent[MLA_LATENT];
        __shared__ uint16_t by_warp[WARPS][MLA_ROPE];
        uint16_t *rope = by_warp[warp_id()];
        int head = block.index * WARPS + warp_id() - 1;
        block.pass.wait();
        int32_t run_failed = block.fetch_run_failed();
        mla_new_token token = mla_find_token(&job, block.token, block.status);
        token.position = uniform(run_failed ? -1 : token.position);
        if (token.position < 0 || head >= job.heads)
            return;
        if (head >= 0) {
            uint16_t *q = mla_channels_of(&job.q_rope, token, head);
            mla_turn_pair(&job, token.position, lane_id(), q, block.pass.is_real ? q : rope);
            return;
        }
        mla_slot slot = mla_find_slot(&job, token, block.status);
        load_latent(job, lines_at(&job.latent, token.sequence, token.token, 0), latent);
        mla_turn_pair(&job, token.position, lane_id(), mla_channels_of(&job.rope, token, 0), rope);
        __syncwarp();
        if (block.pass.is_real && slot.page >= 0)
            mla_write_share(&job.cache, slot, {latent, rope, job.dtype}, lane_id());
        __syncwarp();
    }
};

const kernel kernels[] = {MERGED_KERNELS(ByToken<RopeAppend>)};

} // namespace

const kernel_set mla_rope_append_kernels = {kernels, COUNT_OF(kernels), false};

bool mla_rope_append_launch(const gpu_context *context, const launch *launch,
                            kernel_status *statuses, error *error) {
    return launch_by_token<RopeAppend>(context, kernels, launch, statuses, error);
}
