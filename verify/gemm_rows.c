#include "verify/gemm_rows.h"

#include "verify/gemm_formats.h"
#include "verify/gemm_groups.h"
#include "verify/number.h"

#include <math.h>

static double scale_at(const struct guarded_tensor *scales, int64_t batch, int64_t row,
                       int64_t col) {
    const int64_t *shape = scales->host.shape;
    return scales->host.rank
               ? guarded_get(scales, 0, batch % shape[0], row % shape[1], col % shape[2])
               : 1;
}

/* What an element of a dense matrix stands for, before it is scaled. */
static double given_value(const struct gemm_problem *problem, int64_t matrix, int64_t row,
                          int64_t k) {
    const struct gemm_case *shape = &problem->shape;
    bsk_dtype dtype = shape->format.dtype;
    double value = guarded_get(&problem->w, 0, matrix, row, k / value_columns(shape));
    if (problem->w.host.dtype != BSK_U8)
        return value;
    int code = !format_has_4_bits(dtype) ? (int)value : k % 2 ? (int)value / 16 : (int)value % 16;
    return dtype == BSK_NVFP4 || dtype == BSK_MXFP4 ? e2m1_decode((uint8_t)code)
                                                    : code - zero_point_at(problem, matrix, row, k);
}

static void given_row(const struct gemm_problem *problem, int64_t matrix, int64_t row,
                      double *values) {
    const struct gemm_case *shape = &problem->shape;
    for (int64_t k = 0; k < shape->depth; k++)
        values[k] = shape->weight == WEIGHT_BSR ? 0 : given_value(problem, matrix, row, k);
    if (shape->weight != WEIGHT_BSR)
        return;
    struct block_range blocks = gemm_problem_blocks(
        problem, matrix * ceil_div(shape->features, shape->block_rows) + row / shape->block_rows);
    for (int64_t block = blocks.first; block < blocks.end; block++) {
        int64_t left = gemm_problem_column(problem, block) * shape->block_cols;
        for (int64_t k = left; k < min64(left + shape->block_cols, shape->depth); k++)
            values[k] += guarded_get(&problem->w, 0, block, row % shape->block_rows, k - left);
    }
}

/* An element goes if two of its four beat it. Of equals, the earlier wins. */
static void prune(double *four, int64_t count) {
    int beaten[4] = {0};
    for (int i = 0; i < count; i++)
        for (int j = 0; j < i; j++)
            beaten[fabs(four[i]) > fabs(four[j]) ? j : i]++;
    for (int i = 0; i < count; i++)
        four[i] = beaten[i] < 2 ? four[i] : 0;
}

static float largest_of(const double *values, int64_t count) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(values[i]));
    return (float)largest;
}

/* The divisions are in FP32. */
void quantise_row(double *values, int64_t depth, bsk_dtype dtype) {
    float fullest = dtype == BSK_I8 ? 127 : dtype == BSK_E4M3 ? 448 : 2688;
    float scale = fmaxf(largest_of(values, depth) / fullest, 0x1p-126F);
    for (int64_t left = 0; left < depth; left += NVFP4_RUN) {
        int64_t count = min64(NVFP4_RUN, depth - left);
        float run_scale = (float)e4m3_decode(
            e4m3_encode(fmaxf(largest_of(values + left, count) / scale / 6, 0x1p-9F)));
        for (double *value = values + left; value < values + left + count; value++) {
            float scaled = (float)*value / scale;
            *value = scale * (dtype == BSK_I8 ? nearbyint((double)scaled)
                              : dtype == BSK_E4M3
                                  ? e4m3_decode(e4m3_encode(scaled))
                                  : e2m1_decode(e2m1_encode(scaled / run_scale)) * run_scale);
        }
    }
}

void weight_row(const struct gemm_problem *problem, int64_t matrix, int64_t row, double *values) {
    const struct gemm_case *shape = &problem->shape;
    bool runs = shape->format.dtype == BSK_NVFP4;
    given_row(problem, matrix, row, values);
    for (int64_t k = 0; shape->format.sparsity == PRUNED_TO_2_4 && k < shape->depth; k += 4)
        prune(values + k, min64(4, shape->depth - k));
    if (has_groups(shape)) {
        double scale = scale_at(&problem->scales, matrix, row, 0);
        scale_groups(problem, matrix, row, values);
        for (int64_t k = 0; k < shape->depth; k++)
            values[k] *= scale;
        return;
    }
    if (shape->format.quantised)
        quantise_row(values, shape->depth, shape->format.dtype);
    for (int64_t left = 0; left < shape->depth; left += NVFP4_RUN) {
        double scale = scale_at(&problem->scales, matrix, row, 0) *
                       scale_at(&problem->block_scales, matrix, runs ? row : row / SCALED_SIDE,
                                left / (runs ? NVFP4_RUN : SCALED_SIDE));
        for (int64_t k = left; k < min64(left + NVFP4_RUN, shape->depth); k++)
            values[k] *= scale;
    }
}

void token_row(const struct gemm_problem *problem, int64_t batch, int64_t token, double *values) {
    for (int64_t left = 0; left < problem->shape.depth; left += SCALED_SIDE) {
        double scale = scale_at(&problem->x_scales, batch, token, left / SCALED_SIDE);
        for (int64_t k = left; k < min64(left + SCALED_SIDE, problem->shape.depth); k++)
            values[k] = scale * guarded_get(&problem->x, 0, batch, token, k);
    }
}
