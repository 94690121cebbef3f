/* RMSNorm: y = x / sqrt(mean(x * x) + epsilon) * gain. */
#pragma once

#include "kernels/ops/rowwise.h"

struct rms_norm {
    struct rowwise rows;
    struct matrix gain; /* no data: ones */
    float epsilon;
};

BEGIN_C_LINKAGE

extern const struct kernel_set rms_norm_kernels;
bool rms_norm_launch(const struct gpu_context *context, const struct launch *launch,
                     struct kernel_status *status, struct error *error);

END_C_LINKAGE
