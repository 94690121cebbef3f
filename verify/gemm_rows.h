/* What the operands of a GEMM stand for, in FP64 and a row at a time. */
#pragma once

#include "verify/gemm_problem.h"

/* The numbers that a row of the weight stands for, after any pruning, quantising and scaling. */
void weight_row(const struct gemm_problem *problem, int64_t matrix, int64_t row, double *values);

/* The same for a token. */
void token_row(const struct gemm_problem *problem, int64_t batch, int64_t token, double *values);

/* Leaves what the values stand for once they are in I8, E4M3 or NVFP4, with one scale for all. */
void quantise_row(double *values, int64_t depth, bsk_dtype dtype);
