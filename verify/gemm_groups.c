#include "verify/gemm_groups.h"

#include "verify/number.h"

#include <math.h>

/* 0 for a format that has none. */
static int64_t group_size(const struct gemm_case *shape) {
    const struct format_case *format = &shape->format;
    switch (format->group_size ? BSK_NO_DTYPE : format->dtype) {
    case BSK_INT4: return 128;
    case BSK_MXFP4: return 32;
    case BSK_I8_A16: return BSK_WHOLE_ROW;
    case BSK_E4M3_A16: return format->w_scales == BLOCK_SCALES ? SCALED_SIDE : BSK_WHOLE_ROW;
    default: return format->group_size;
    }
}

bool has_groups(const struct gemm_case *shape) {
    return group_size(shape) != 0;
}

static int64_t group_width(const struct gemm_case *shape) {
    return max64(group_size(shape) == BSK_WHOLE_ROW ? shape->depth : group_size(shape), 1);
}

int64_t group_count(const struct gemm_case *shape) {
    return group_size(shape) == BSK_WHOLE_ROW ? 1 : ceil_div(shape->depth, group_width(shape));
}

static int usual_zero_point(bsk_dtype dtype) {
    return dtype == BSK_INT4 ? 8 : 128;
}

int zero_point_at(const struct gemm_problem *problem, int64_t matrix, int64_t row, int64_t col) {
    const struct gemm_case *shape = &problem->shape;
    return shape->format.zero_points
               ? (int)guarded_get(&problem->zero_points, 0, matrix, row, col / group_width(shape))
               : usual_zero_point(shape->format.dtype);
}

static double rounded_to(bsk_dtype dtype, double value) {
    double unit = 2 * number_rounding(dtype, value);
    return nearbyint(value / unit) * unit;
}

static double rounded_up(float scale, int bits) {
    if (scale < 0x1p-126F)
        return 0x1p-126;
    double unit = ldexp(1, ilogbf(scale) + 1 - bits);
    return ceil(scale / unit) * unit;
}

struct scaled_group {
    double *values;
    int64_t count;
    float above, below; /* the largest magnitudes on either side of zero */
    double scale;
};

/* The divisions are in FP32. */
static double chosen_scale(const struct format_case *format, struct scaled_group group) {
    float largest = fmaxf(group.above, group.below);
    float steps = format->dtype == BSK_INT4 ? 15 : 255;
    if (format->zero_points)
        return rounded_up(group.above / steps + group.below / steps, 8);
    switch (format->dtype) {
    case BSK_INT4: return rounded_up(largest / 8, 8) * (group.above > group.below ? -1 : 1);
    case BSK_MXFP4: return rounded_up(largest / 7, 1);
    case BSK_I8_A16: return rounded_up(largest / 127, 8);
    default: return rounded_up(largest / 448, 8);
    }
}

static struct scaled_group group_at(const struct gemm_problem *problem, int64_t matrix, int64_t row,
                                    int64_t index, double *values) {
    const struct gemm_case *shape = &problem->shape;
    const struct format_case *format = &shape->format;
    int64_t left = index * group_width(shape);
    struct scaled_group group = {values + left, min64(group_width(shape), shape->depth - left),
                                 .scale = 1};
    for (int64_t k = left; k < left + group.count; k++) {
        group.above = values[k] > group.above ? (float)values[k] : group.above;
        group.below = -values[k] > group.below ? (float)-values[k] : group.below;
    }
    if (format->quantised)
        group.scale = chosen_scale(format, group);
    else if (problem->block_scales.host.rank)
        group.scale = guarded_get(&problem->block_scales, 0, matrix,
                                  format->dtype == BSK_E4M3_A16 ? row / SCALED_SIDE : row, index);
    if (!format->quantised && format->dtype == BSK_MXFP4)
        group.scale = group.above + group.below > 0 ? exp2(group.scale - 127) : 0;
    return group;
}

/* Leaves what each code stands for. */
static void choose_codes(const struct format_case *format, struct scaled_group group, float scale) {
    double largest = format->dtype == BSK_INT4 ? 15 : 255;
    double zero = format->zero_points ? fmin(nearbyintf(group.below / scale), largest)
                                      : usual_zero_point(format->dtype);
    for (double *value = group.values; value < group.values + group.count; value++) {
        float scaled = (float)*value / scale;
        *value = format->dtype == BSK_MXFP4 ? e2m1_decode(e2m1_encode(scaled))
                 : format->dtype == BSK_E4M3_A16
                     ? e4m3_decode(e4m3_encode(scaled))
                     : fmax(-zero, fmin(nearbyintf(scaled), largest - zero));
    }
}

static double row_scale_of(const struct gemm_problem *problem, int64_t matrix, int64_t row,
                           double *values) {
    const struct gemm_case *shape = &problem->shape;
    double largest = 0x1p-149;
    if (group_size(shape) == BSK_WHOLE_ROW)
        return group_at(problem, matrix, row, 0, values).scale;
    for (int64_t index = 0; index < group_count(shape); index++)
        largest = fmax(largest, fabs(group_at(problem, matrix, row, index, values).scale));
    return fmax(ldexp(1, ilogb(largest) - (shape->format.dtype == BSK_MXFP4 ? 8 : 6)), 0x1p-126);
}

void scale_groups(const struct gemm_problem *problem, int64_t matrix, int64_t row, double *values) {
    const struct gemm_case *shape = &problem->shape;
    const struct format_case *format = &shape->format;
    double row_scale = row_scale_of(problem, matrix, row, values);
    for (int64_t index = 0; index < group_count(shape); index++) {
        struct scaled_group group = group_at(problem, matrix, row, index, values);
        double scale = group_size(shape) == BSK_WHOLE_ROW ? 1 : group.scale / row_scale;
        double stored =
            format->dtype == BSK_MXFP4 ? fmax(scale, 0x1p-9) : rounded_to(BSK_F16, scale);
        if (format->quantised && stored != 0)
            choose_codes(format, group, (float)(stored * row_scale));
        for (int64_t k = 0;
             !format->quantised && format->dtype == BSK_MXFP4 && scale < stored && k < group.count;
             k++)
            group.values[k] = e2m1_decode(e2m1_encode(group.values[k] * scale / stored));
        double used = rounded_to(shape->in, stored);
        for (int64_t k = 0; k < group.count; k++)
            group.values[k] = row_scale * rounded_to(shape->in, group.values[k] * used);
    }
}
