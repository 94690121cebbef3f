/* Checks a GEMM problem's result. */
#pragma once

#include "verify/gemm_problem.h"

/*
 * Compares y with an FP64 reference, then puts back what it held before the job. A `sample_stride`
 * of 1 compares every element. A larger one compares one at random in each square of that side.
 */
bool gemm_problem_check(const struct gemm_problem *problem, int64_t sample_stride,
                        struct error *error);

/* The share of its terms' total size that a sum may lose, before it is rounded to y's type. */
double gemm_arithmetic_error(const struct gemm_problem *problem);
