/* Products on cuBLASLt. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/ops/gemm/gemm.h"

bool dense_launch(const struct gpu_context *context, const struct gemm *gemm, struct range parts,
                  bool whole, struct error *error);
