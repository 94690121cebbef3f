/* The cuBLASLt peer. `struct peers` describes this function. */
#pragma once

#include "client/bskctl/bench/timing.h"

bool cublaslt_time(const struct bench *bench, const struct gemm_problem *problem,
                   struct timing *timing, struct error *error);
