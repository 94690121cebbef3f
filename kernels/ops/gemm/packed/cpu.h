/* Products with a packed weight, on the CPU. */
#pragma once

#include "kernels/ops/gemm/gemm.h"

void packed_run_cpu(const struct gemm *gemms, int count, struct range parts);
