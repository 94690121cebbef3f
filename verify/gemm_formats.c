#include "verify/gemm_formats.h"

#include "verify/gemm_groups.h"
#include "verify/number.h"

#include <math.h>

/* Blocks that share four columns agree on which two are zero. */
static bool is_dropped(int64_t row, int64_t col) {
    static const unsigned pairs[] = {3, 5, 6, 9, 10, 12};
    struct random random = {(uint64_t)row << 32 | (uint64_t)col / 4};
    return pairs[random_below(&random, COUNT_OF(pairs))] >> col % 4 & 1;
}

static void zero_if_dropped(void *value, bsk_dtype dtype, int64_t row, int64_t col) {
    if (is_dropped(row, col))
        number_store(value, dtype, copysign(0, number_load(value, dtype)));
}

/* An INT4 code stands for zero if it equals its zero point. */
static void drop_codes(const struct gemm_problem *problem) {
    const struct gemm_case *shape = &problem->shape;
    for (int64_t i = 0; i < weight_matrices(shape) * shape->features; i++) {
        int64_t matrix = i / shape->features;
        int64_t row = i % shape->features;
        for (int64_t col = 0; col < shape->depth; col++) {
            uint8_t *pair = guarded_at(&problem->w, 0, matrix, row, col / 2);
            int zero = zero_point_at(problem, matrix, row, col);
            if (is_dropped(i, col))
                *pair = (uint8_t)(col % 2 ? zero * 16 + *pair % 16 : *pair / 16 * 16 + zero);
        }
    }
}

void make_two_of_four(const struct gemm_problem *problem) {
    const struct gemm_case *shape = &problem->shape;
    const struct guarded_tensor *w = &problem->w;
    if (w->host.dtype == BSK_U8) {
        drop_codes(problem);
        return;
    }
    for (int64_t i = 0; shape->weight != WEIGHT_BSR && i < tensor_elements(&w->host); i++)
        zero_if_dropped(guarded_at(w, 0, i / shape->depth / shape->features,
                                   i / shape->depth % shape->features, i % shape->depth),
                        w->host.dtype, i / shape->depth, i % shape->depth);
    for (int64_t row = 0; row + 1 < problem->row_offsets.host.shape[0]; row++) {
        struct block_range blocks = gemm_problem_blocks(problem, row);
        for (int64_t block = blocks.first; block < blocks.end; block++) {
            int64_t left = gemm_problem_column(problem, block) * shape->block_cols;
            for (int64_t r = 0; r < shape->block_rows; r++)
                for (int64_t c = 0; c < shape->block_cols; c++)
                    zero_if_dropped(guarded_at(w, 0, block, r, c), w->host.dtype,
                                    row * shape->block_rows + r, left + c);
        }
    }
}

/* Random scales of about a size, with gaps between them. */
static bool make_f32(struct memory_target target, const int64_t shape[3], double size,
                     struct random *random, struct guarded_tensor *scales, struct error *error) {
    if (!guarded_create(target, BSK_F32, 3, shape, (struct placement){.gap = 1}, scales, error))
        return false;
    for (int64_t i = 0; i < tensor_elements(&scales->host); i++)
        number_store(
            guarded_at(scales, 0, i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]),
            BSK_F32, size * exp(random_normal(random) / 2));
    return guarded_upload(scales, error);
}

/* Of either sign, or a power of two for MXFP4. The weight's values are then about 1. */
static void draw_group_scale(bsk_dtype format, struct random *random, void *scale,
                             bsk_dtype dtype) {
    double size = (format == BSK_INT4 ? 0.1 : 0.01) * exp(random_normal(random) / 2);
    number_store(scale, dtype,
                 format == BSK_MXFP4       ? 127 - (double)random_below(random, 6)
                 : random_below(random, 8) ? size
                                           : -size);
}

/* The scales and zero points lie where the codes do. With BLOCK_SCALES, the scales are F32. */
static bool make_groups(struct gemm_problem *problem, struct random *random, struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    const struct format_case *format = &shape->format;
    const int64_t groups[] = {weight_matrices(shape), shape->features, group_count(shape)};
    struct guarded_tensor *scales = &problem->block_scales;
    struct guarded_tensor *zeros = &problem->zero_points;
    bsk_dtype dtype = format->dtype == BSK_MXFP4         ? BSK_U8
                      : format->w_scales == BLOCK_SCALES ? BSK_F32
                                                         : shape->in;
    if (!guarded_create(problem->w.target, dtype, 3, groups, shape->w, scales, error) ||
        (format->zero_points &&
         !guarded_create(problem->w.target, BSK_U8, 3, groups, shape->w, zeros, error)))
        return false;
    for (int64_t i = 0; i < tensor_elements(&scales->host); i++) {
        const int64_t at[] = {i / groups[2] / groups[1], i / groups[2] % groups[1], i % groups[2]};
        draw_group_scale(format->dtype, random, guarded_at(scales, 0, at[0], at[1], at[2]), dtype);
        if (format->zero_points)
            *(uint8_t *)guarded_at(zeros, 0, at[0], at[1], at[2]) =
                (uint8_t)random_below(random, format->dtype == BSK_INT4 ? 16 : 256);
    }
    return guarded_upload(scales, error) && guarded_upload(zeros, error);
}

static bsk_tensor shared_or_host(const struct guarded_tensor *tensor) {
    return tensor->target.client ? tensor->shared : tensor->host;
}

static bool make_w_scales(struct gemm_problem *problem, struct random *random,
                          struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    const struct memory_target host = {0};
    int64_t batch = weight_matrices(shape);
    bool own_groups =
        has_groups(shape) && !shape->format.quantised && shape->format.dtype != BSK_E4M3_A16;
    if (own_groups && !make_groups(problem, random, error))
        return false;
    if (shape->format.dtype == BSK_NVFP4 && !shape->format.quantised) {
        const int64_t runs[] = {batch, shape->features, ceil_div(shape->depth, NVFP4_RUN)};
        if (!guarded_create(host, BSK_E4M3, 3, runs, shape->w, &problem->block_scales, error))
            return false;
        guarded_randomise(&problem->block_scales, random);
    }
    const int64_t blocks[] = {batch, ceil_div(shape->features, SCALED_SIDE),
                              ceil_div(shape->depth, SCALED_SIDE)};
    switch (shape->format.w_scales) {
    case ONE_SCALE:
        return make_f32(host, (int64_t[]){1, 1, 1}, 0.005, random, &problem->scales, error);
    case ROW_SCALES:
        return make_f32(host, (int64_t[]){batch, shape->features, 1}, 0.005, random,
                        &problem->scales, error);
    case BLOCK_SCALES:
        return own_groups || make_f32(host, blocks, 0.005, random, &problem->block_scales, error);
    default: return true;
    }
}

bool make_scales(struct gemm_problem *problem, struct random *random, bsk_weight_spec *spec,
                 struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    const struct format_case *format = &shape->format;
    int64_t x_scales[] = {tensor_length(&problem->x.host, 3), shape->tokens,
                          format->x_scales == BLOCK_SCALES ? ceil_div(shape->depth, SCALED_SIDE)
                                                           : 1};
    if (format->x_scales == ONE_SCALE)
        x_scales[0] = x_scales[1] = 1;
    if (!make_w_scales(problem, random, error) ||
        (format->x_scales &&
         !make_f32(problem->x.target, x_scales, 0.01, random, &problem->x_scales, error)))
        return false;
    problem->job.x_scales = problem->x_scales.shared;
    spec->dtype = format->dtype;
    spec->scales = problem->scales.host;
    spec->block_scales = shared_or_host(&problem->block_scales);
    spec->zero_points = shared_or_host(&problem->zero_points);
    spec->group_size = format->group_size;
    spec->flags |= format->zero_points && format->quantised ? BSK_WEIGHT_ZERO_POINTS : 0;
    spec->flags |= format->sparsity == GIVEN_2_4 ? BSK_WEIGHT_2_4
                   : format->sparsity            ? BSK_WEIGHT_PRUNE
                                                 : 0;
    return true;
}
