/* Launches the streaming kernel on Hopper. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/ops/gemm/packed/work.h"

BEGIN_C_LINKAGE

/* `tokens` is the number of tokens in a tile. */
bool stream_launch_sm90(const struct gpu_context *context, const struct gemm *sources,
                        const struct stream_work *work, int tokens, int64_t blocks,
                        struct error *error);

END_C_LINKAGE
