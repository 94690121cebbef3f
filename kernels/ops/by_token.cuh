// The kernel of a job whose parts are tokens (job_divide_tokens()). Each token has blocks of its
// own.
//
// `Op` has the job's Parameters; the constants of a body (merged.cuh);
// blocks_a_token(job, spare), where `spare` blocks for each would fill the card; and run(job,
// block).
#pragma once

#include "kernels/common/status.h"
#include "kernels/ops/job.h"
#include "kernels/ops/merged.cuh"

struct TokenBlock {
    int token;
    int index, count; // of the token's blocks
    Pass pass;
    kernel_status *status; // or null, before the real pass
    const int32_t *run_failed;

    // What a step keeps for the next, such as its cache, must not change once its run has failed.
    DEVICE int32_t fetch_run_failed() const {
        return run_failed ? load_past_l1(run_failed) : 0;
    }
};

template <class Op>
struct ByToken : Op {
    struct Work {
        typename Op::Parameters job;
        int first_token, blocks; // of each token
        kernel_status *status;
        const int32_t *run_failed;
    };

    static DEVICE void run(const Work &work, int block, Pass pass) {
        Op::run(work.job, {work.first_token + block / work.blocks, block % work.blocks, work.blocks,
                           pass, pass.is_real ? work.status : nullptr, work.run_failed});
    }
};

template <class Op>
bool launch_by_token(const gpu_context *context, const kernel *kernels, const launch *launch,
                     kernel_status *statuses, error *error) {
    MergedLaunch<ByToken<Op>> merged;
    for (int i = 0; i < launch->count; i++) {
        const auto &job =
            *static_cast<const typename Op::Parameters *>(job_parameters(launch->jobs[i]));
        range tokens = tokens_of_parts(launch->jobs[i], launch->parts);
        int64_t count = tokens.end - tokens.begin;
        int64_t blocks = Op::blocks_a_token(job, context->gpu->multiprocessors / count);
        merged.add({job, static_cast<int>(tokens.begin), static_cast<int>(blocks), &statuses[i],
                    statuses[i].run_failed},
                   count * blocks);
    }
    return merged.launch(context, kernels, error);
}
