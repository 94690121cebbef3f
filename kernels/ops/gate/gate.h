/* The gate of a gated GEMM: y = activation(x) * up. */
#pragma once

#include "kernels/ops/rowwise.h"

#include <bsk/jobs.h>

struct gating {
    struct rowwise rows;
    struct matrix up;
    bsk_activation activation;
};

BEGIN_C_LINKAGE

extern const struct kernel_set gate_kernels;
bool gate_launch(const struct gpu_context *context, const struct launch *launch,
                 struct kernel_status *status, struct error *error);

END_C_LINKAGE
