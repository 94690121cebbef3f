/* Estimates how long a Hopper kernel takes for a product with many tokens, and coarse tiles. */
#pragma once

#include "kernels/ops/gemm/gemm.h"

struct estimate {
    double microseconds;
    int64_t waves; /* of one block on each multiprocessor */
};

/* With the product's variant, tile and splits. */
struct estimate estimate_for(const struct gemm *gemm, int multiprocessors);
