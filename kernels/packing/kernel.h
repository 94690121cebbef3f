/* The kernels of both passes. */
#pragma once

#include "kernels/ops/op.h"

BEGIN_C_LINKAGE

extern const struct kernel_set pack_kernels;
bool pack_launch(const struct gpu_context *context, const struct launch *launch,
                 struct kernel_status *status, struct error *error);

END_C_LINKAGE
