/* The cuSPARSE peers. `struct peers` describes these functions. */
#pragma once

#include "client/bskctl/bench/timing.h"

bool cusparse_time_bsr(const struct bench *bench, const struct gemm_problem *problem,
                       struct timing *timing, struct error *error);
bool cusparse_time_blocked_ell(const struct bench *bench, const struct gemm_problem *problem,
                               struct timing *timing, struct error *error);
bool cusparse_time_csr(const struct bench *bench, const struct gemm_problem *problem,
                       struct timing *timing, struct error *error);
