#include "verify/gemm_formats.h"

#include "verify/number.h"

#include <math.h>

/* Blocks that share four columns agree on which two are zero. */
static void zero_if_dropped(void *value, bsk_dtype dtype, int64_t row, int64_t col) {
    static const unsigned pairs[] = {3, 5, 6, 9, 10, 12};
    struct random random = {(uint64_t)row << 32 | (uint64_t)col / 4};
    if (pairs[random_below(&random, COUNT_OF(pairs))] >> col % 4 & 1)
        number_store(value, dtype, copysign(0, number_load(value, dtype)));
}

void make_two_of_four(const struct gemm_problem *problem) {
    const struct gemm_case *shape = &problem->shape;
    const struct guarded_tensor *w = &problem->w;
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

static bool make_w_scales(struct gemm_problem *problem, struct random *random,
                          struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    const struct memory_target host = {0};
    int64_t batch = weight_matrices(shape);
    if (values_dtype(shape) == BSK_U8) {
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
    case BLOCK_SCALES: return make_f32(host, blocks, 0.005, random, &problem->block_scales, error);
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
    spec->block_scales = problem->block_scales.host;
    spec->flags |= format->sparsity == GIVEN_2_4 ? BSK_WEIGHT_2_4
                   : format->sparsity            ? BSK_WEIGHT_PRUNE
                                                 : 0;
    return true;
}
