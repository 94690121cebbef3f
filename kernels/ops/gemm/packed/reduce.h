/* The second kernel of split-K. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/ops/gemm/packed/work.h"

BEGIN_C_LINKAGE

extern const struct kernel_set stream_reduce_kernels;

/* Follows a streaming kernel. It launches nothing unless that one has left partial sums. */
bool stream_reduce_launch(const struct gpu_context *context, const struct stream_work *work,
                          struct error *error);

END_C_LINKAGE
