/* The arithmetic of INT4, MXFP4, int8a16 and fp8a16, as docs/formats.md gives it. */
#pragma once

#include "verify/gemm_problem.h"

bool has_groups(const struct gemm_case *shape);

/* In a row. */
int64_t group_count(const struct gemm_case *shape);

/* Of integer codes that are given in U8. */
int zero_point_at(const struct gemm_problem *problem, int64_t matrix, int64_t row, int64_t col);

/*
 * Turns a row's 16-bit values, or what its codes stand for, into the numbers that a product uses,
 * but for the spec's `scales`.
 */
void scale_groups(const struct gemm_problem *problem, int64_t matrix, int64_t row, double *values);
