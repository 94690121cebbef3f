/* Products with a packed weight, on the CPU. */
#pragma once

#include "kernels/ops/gemm/gemm.h"

void packed_run_cpu(const struct gemm *gemms, int count, struct range parts);

/*
 * For one matrix of the weight's batch, and 1 to CPU_BLOCK_TOKENS tokens. It writes these features
 * of y, and perhaps some on either side. The product needs no variant.
 */
void packed_run_features_cpu(const struct gemm *gemm, int32_t matrix, struct range features);
