/* Makes GEMM problems with seeded random operands. */
#pragma once

#include "verify/gemm_problem.h"

/* Destroy it even on failure. */
bool gemm_problem_create(struct memory_target target, const struct gemm_case *shape, uint64_t seed,
                         struct gemm_problem *problem, struct error *error);

/*
 * Makes `dense` again with a BSR weight, whose blocks divide the dense weight and take their values
 * from it. `dense` has no bias, and row-major operands. The blocks of a batch overlap, so that
 * they span no more than one matrix and one block.
 */
bool gemm_problem_thin(const struct gemm_problem *dense, int64_t block, double density,
                       uint64_t seed, struct gemm_problem *sparse, struct error *error);
