/* The parameters of a grouped GEMM job. */
#pragma once

#include "kernels/ops/grouped_gemm/grouped.h"

struct grouped_gemm {
    struct routing routing;
    struct grouped_product product;
    struct matrix y; /* for each token, k x features */
};

static inline const struct grouped_gemm *grouped_gemm_of(const struct launch *launch, int32_t job) {
    return (const struct grouped_gemm *)job_parameters(launch->jobs[job]);
}

BEGIN_C_LINKAGE

/* The MoE job launches these too. */
extern const struct kernel_set sort_kernels, gather_kernels, combine_kernels;

bool grouped_gemm_launch(const struct gpu_context *context, const struct launch *launch,
                         struct kernel_status *statuses, struct error *error);

END_C_LINKAGE
