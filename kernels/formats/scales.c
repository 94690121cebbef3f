/* The end of a weight that is not 16-bit: a scale for each row, then any for its blocks. */
#include "kernels/common/pack.h"

#include <inttypes.h>

static int64_t row_scale_count(const struct packed_weight *weight) {
    return dtype_is_half(weight->format.dtype) ? 0 : weight->batch * weight->rows;
}

static int64_t block_scale_count(const struct packed_weight *weight) {
    return weight->format.block_scaled ? weight->batch * ceil_div(weight->rows, SCALE_BLOCK) *
                                             ceil_div(weight->cols, SCALE_BLOCK)
                                       : 0;
}

uint64_t scales_bytes(const struct packed_weight *weight) {
    return (uint64_t)(row_scale_count(weight) + block_scale_count(weight)) * sizeof(float);
}

struct matrix row_scales_of(const struct packed_weight *weight) {
    if (!row_scale_count(weight))
        return (struct matrix){0};
    return (struct matrix){weight->data + weight->scales_at, BSK_F32,
                           weight->batch > 1 ? weight->rows : 0, 1};
}

struct matrix block_scales_of(const struct packed_weight *weight) {
    if (!block_scale_count(weight))
        return (struct matrix){0};
    return (struct matrix){
        weight->data + weight->scales_at + row_scale_count(weight) * (int64_t)sizeof(float),
        BSK_F32, weight->batch > 1 ? block_scale_count(weight) / weight->batch : 0,
        ceil_div(weight->cols, SCALE_BLOCK), 1};
}

/* Spreads a tensor over `count` scales, in matrices of this shape. An absent one is all ones. */
static bool copy_scales(const char *name, const bsk_tensor *tensor, int64_t count, int64_t rows,
                        int64_t cols, struct weight_sink *sink, struct error *error) {
    struct matrix given = matrix_of(tensor);
    for (int64_t i = 0; i < count; i++) {
        float scale = tensor->rank ? *(const float *)matrix_at(&given, i / cols / rows,
                                                               i / cols % rows, i % cols)
                                   : 1;
        if (!isfinite(scale))
            return fail(error, BSK_INVALID,
                        "%s has %g at row %" PRId64 ", column %" PRId64 "; a scale must be finite",
                        name, scale, i / cols % rows, i % cols);
        if (!sink->write(sink, &scale, sizeof scale, error))
            return false;
    }
    return true;
}

bool scales_write(const struct converter *converter, struct weight_sink *sink,
                  const struct packed_weight *weight, struct error *error) {
    const struct weight_source *source = converter->pattern->source;
    if (!converter->largest)
        return copy_scales("scales", &source->scales, row_scale_count(weight), weight->rows, 1,
                           sink, error) &&
               copy_scales("block_scales", &source->block_scales, block_scale_count(weight),
                           ceil_div(weight->rows, SCALE_BLOCK), ceil_div(weight->cols, SCALE_BLOCK),
                           sink, error);
    for (int64_t row = 0; row < row_scale_count(weight); row++) {
        float scale = scale_for(converter->largest[row], weight->format.dtype);
        if (!sink->write(sink, &scale, sizeof scale, error))
            return false;
    }
    return true;
}
