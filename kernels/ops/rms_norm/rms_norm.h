/* RMSNorm: y = x / sqrt(mean(x * x) + epsilon) * gain + bias. Or LayerNorm. */
#pragma once

#include "kernels/ops/rowwise.h"

struct rms_norm {
    struct rowwise rows;
    struct matrix gain, bias; /* no data: ones, and zeros */
    float epsilon;
    bool is_centred;
};

/* These jobs have a kernel of their own, which keeps the usual one short. */
static inline bool rms_norm_shifts(const struct rms_norm *norm) {
    return norm->is_centred || norm->bias.data;
}

BEGIN_C_LINKAGE

extern const struct kernel_set rms_norm_kernels;
bool rms_norm_launch(const struct gpu_context *context, const struct launch *launch,
                     struct kernel_status *status, struct error *error);

END_C_LINKAGE
