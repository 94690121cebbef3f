/* A GEMM with its operands, ready to submit. gemm_generator.h makes one; gemm_reference.h checks
 * it. */
#pragma once

#include "verify/guarded_tensor.h"

enum weight_kind { WEIGHT_BSR, WEIGHT_DENSE, WEIGHT_IN_BUFFER };

enum row_pattern {
    ROWS_EVEN,      /* the same number of blocks in each, in order */
    ROWS_POWER_LAW, /* the nth fullest has 1/n as many, up to all; an eighth have none */
    ROWS_UNSORTED,  /* any number, unsorted, some of them repeated */
    ROWS_GIVEN,     /* by the case */
};

/* The indices of one BSR matrix, sorted and with no repeats. */
struct given_pattern {
    const int64_t *row_offsets, *columns;
};

enum scaling { UNSCALED, ONE_SCALE, ROW_SCALES, BLOCK_SCALES };
enum { SCALED_SIDE = 128 }; /* of the blocks of 8-bit values that share a scale */

/* Zeros give a weight in the case's 16-bit type. */
struct format_case {
    bsk_dtype dtype;
    enum { NOT_2_4, GIVEN_2_4, PRUNED_TO_2_4 } sparsity;
    bool quantised;                  /* by the daemon, from the case's 16-bit type */
    enum scaling w_scales, x_scales; /* 4-bit and int8a16 codes have block scales besides */
    int64_t group_size;              /* as in a spec */
    bool zero_points;
};

/* Zeros give the plain case: no batch axis, no bias, int32 indices, contiguous operands. */
struct gemm_case {
    enum weight_kind weight;
    int64_t tokens, features, depth;
    int64_t block_rows, block_cols;
    double density;
    enum row_pattern rows;
    bsk_dtype in, out, bias;
    bool wide_indices;
    bool stays_sparse;
    int64_t batch;
    bool one_x, one_w, one_bias; /* these have no batch axis, and serve the whole batch */
    struct placement x, y, w, bias_placement;
    float alpha, beta; /* an alpha of 0 means 1 */
    bsk_activation activation;
    struct format_case format;
    struct given_pattern given;
};

static inline bool gemm_case_is_plain(const struct gemm_case *shape) {
    return !shape->format.dtype && !shape->format.sparsity;
}

static inline bsk_dtype x_dtype(const struct gemm_case *shape) {
    return dtype_is_8_bit(shape->format.dtype) ? shape->format.dtype : shape->in;
}

static inline bool format_has_4_bits(bsk_dtype dtype) {
    return dtype == BSK_NVFP4 || dtype == BSK_INT4 || dtype == BSK_MXFP4;
}

/* U8 has two 4-bit codes, or one of int8a16 with zero points. */
static inline bsk_dtype values_dtype(const struct gemm_case *shape) {
    const struct format_case *format = &shape->format;
    return format->quantised                                         ? shape->in
           : format_has_4_bits(format->dtype) || format->zero_points ? BSK_U8
           : format->dtype == BSK_I8_A16                             ? BSK_I8
           : format->dtype == BSK_E4M3_A16                           ? BSK_E4M3
                                                                     : x_dtype(shape);
}

/* The columns that one of `values` gives. */
static inline int64_t value_columns(const struct gemm_case *shape) {
    return format_has_4_bits(shape->format.dtype) && !shape->format.quantised ? 2 : 1;
}

static inline int64_t weight_matrices(const struct gemm_case *shape) {
    return shape->batch && !shape->one_w ? shape->batch : 1;
}

struct gemm_problem {
    struct gemm_case shape;
    struct guarded_tensor x, y, bias;
    struct guarded_tensor w;                    /* dense, or BSR's values */
    struct guarded_tensor row_offsets, columns; /* BSR only */
    struct guarded_tensor x_scales, scales, block_scales, zero_points;
    bsk_gemm job;
    double pack_seconds;
    bool borrows; /* x, y and the values in w */
};

void gemm_problem_destroy(struct gemm_problem *problem);

/* A view of some tokens, which is not destroyed. It needs no batch, no bias, and row-major x and y.
 */
struct gemm_problem gemm_problem_tokens(const struct gemm_problem *problem, int64_t first,
                                        int64_t count);

struct block_range {
    int64_t first, end;
};

static inline struct block_range gemm_problem_blocks(const struct gemm_problem *problem,
                                                     int64_t row) {
    return (struct block_range){(int64_t)guarded_get(&problem->row_offsets, 0, 0, 0, row),
                                (int64_t)guarded_get(&problem->row_offsets, 0, 0, 0, row + 1)};
}

static inline int64_t gemm_problem_column(const struct gemm_problem *problem, int64_t block) {
    return (int64_t)guarded_get(&problem->columns, 0, 0, 0, block);
}

/* The multiplications and additions that the stored blocks call for. */
double gemm_problem_flops(const struct gemm_problem *problem);
