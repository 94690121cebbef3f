/* The benchmark suites. gemm.c defines those that have no file of their own. */
#pragma once

#include "client/bskctl/bench/bench.h"

extern const struct suite bsr_suite, sweep_suite, dense_suite, sparse24_suite, nvfp4_suite,
    mla_suite, handoff_suite, tenants_suite, layers_suite, moe_suite, step_suite, scattered_suite;
