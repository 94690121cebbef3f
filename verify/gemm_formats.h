/* The part of a GEMM problem that is about its weight's format (docs/formats.md). */
#pragma once

#include "verify/gemm_problem.h"

enum { NVFP4_RUN = 16 };

/* Zeroes two in each four of `w`, some of them as -0.0. It needs any zero points made first. */
void make_two_of_four(const struct gemm_problem *problem);

/* Makes the scales, and puts them and the format into the job and the spec. */
bool make_scales(struct gemm_problem *problem, struct random *random, bsk_weight_spec *spec,
                 struct error *error);
