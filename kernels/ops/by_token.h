/* The CPU's side of a job whose parts are tokens (job_divide_tokens()). */
#pragma once

#include "kernels/common/status.h"
#include "kernels/ops/job.h"

/* `token` counts over the job's batch. */
typedef void token_runner(const void *parameters, int32_t token, struct kernel_status *status);

static inline void run_by_token(const struct launch *launch, struct kernel_status *statuses,
                                token_runner *run) {
    for (int i = 0; i < launch->count; i++) {
        struct range tokens = tokens_of_parts(launch->jobs[i], launch->parts);
        for (int64_t token = tokens.begin; token < tokens.end; token++)
            run(job_parameters(launch->jobs[i]), (int32_t)token, &statuses[i]);
    }
}
