/* Has the daemon make a weight from a view of a pool. */
#pragma once

#include "client/bskctl/bench/layers_cases.h"

/*
 * Gives `product` a weight in this format from the values in its `w`, and maps it. `seed` chooses
 * any blocks and scales. The weight's stored size is added to `bytes`.
 */
bool layer_weight_create(const struct bench *bench, const struct layer_format *format,
                         uint64_t seed, struct gemm_problem *product, double *bytes,
                         struct error *error);
