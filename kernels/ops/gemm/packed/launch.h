/* Products with a packed weight, on the GPU. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/ops/gemm/gemm.h"

/* Finds how many of the largest clusters fit on the card. */
bool packed_start(struct gpu *gpu, struct error *error);

/* Several products must be able to share a launch. They all have the same parts. */
bool packed_launch(const struct gpu_context *context, const struct gemm *gemms, int count,
                   struct range parts, struct error *error);
