/* Products with a dense weight, on the CPU. */
#pragma once

#include "kernels/ops/gemm/gemm.h"

void dense_run_cpu(const struct gemm *gemm, struct range parts);
