/* The part of a GEMM problem that is about its weight's format (docs/formats.md). */
#pragma once

#include "verify/gemm_problem.h"

enum { SCALED_SIDE = 128, NVFP4_RUN = 16 };

static inline bsk_dtype x_dtype(const struct gemm_case *shape) {
    return dtype_is_8_bit(shape->format.dtype) ? shape->format.dtype : shape->in;
}

/* U8 has two NVFP4 codes. */
static inline bsk_dtype values_dtype(const struct gemm_case *shape) {
    return shape->format.quantised            ? shape->in
           : shape->format.dtype == BSK_NVFP4 ? BSK_U8
                                              : x_dtype(shape);
}

static inline int64_t weight_matrices(const struct gemm_case *shape) {
    return shape->batch && !shape->one_w ? shape->batch : 1;
}

/* Zeroes two in each four of `w`, some of them as -0.0. */
void make_two_of_four(const struct gemm_problem *problem);

/* Makes the scales, and puts them and the format into the job and the spec. */
bool make_scales(struct gemm_problem *problem, struct random *random, bsk_weight_spec *spec,
                 struct error *error);

/* The numbers that a row of the weight stands for, after any pruning, quantising and scaling. */
void weight_row(const struct gemm_problem *problem, int64_t matrix, int64_t row, double *values);

/* The same for a token. */
void token_row(const struct gemm_problem *problem, int64_t batch, int64_t token, double *values);
