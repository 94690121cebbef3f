#include "kernels/packing/scales.h"

#include <inttypes.h>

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
    const struct weight_source *source = converter->source;
    if (!converter->largest)
        return copy_scales("scales", &source->scales, row_scale_count(weight), weight->rows, 1,
                           sink, error) &&
               copy_scales("block_scales", &source->block_scales, block_scale_count(weight),
                           ceil_div(weight->rows, SCALE_BLOCK), ceil_div(weight->cols, SCALE_BLOCK),
                           sink, error);
    for (int64_t row = 0; row < row_scale_count(weight); row++) {
        float scale =
            scale_for(converter->largest[row], format_of(weight->type.dtype)->largest_code);
        if (!sink->write(sink, &scale, sizeof scale, error))
            return false;
    }
    return true;
}
