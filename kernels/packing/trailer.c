#include "kernels/packing/trailer.h"

#include "kernels/packing/groups.h"

#include <inttypes.h>

/* The `index`th of a tensor that is spread over matrices of this shape. An absent one is all ones.
 */
static bool read_scale(const char *name, const bsk_tensor *tensor, int64_t index, int64_t rows,
                       int64_t cols, float *scale, struct error *error) {
    struct matrix given = matrix_of(tensor);
    int64_t row = index / cols % rows;
    *scale = tensor->rank
                 ? *(const float *)matrix_at(&given, index / cols / rows, row, index % cols)
                 : 1;
    return isfinite(*scale) ||
           fail(error, BSK_INVALID,
                "%s has %g at row %" PRId64 ", column %" PRId64 "; a scale must be finite", name,
                *scale, row, index % cols);
}

/* What packing has divided a row by. */
static float found_scale(const struct weight_source *source, const struct format *format,
                         const struct extent *extents, int64_t row) {
    struct codec codec = format->codec();
    bool quantises = source_is_quantised_here(source);
    if (codec_is_grouped(&codec))
        return grouped_row_scale(&codec.groups, source->type, quantises, extents[row]);
    return quantises ? scale_for(extents[row].above, format->largest_code) : 1;
}

static bool write_row_scales(const struct pack_plan *plan, const struct extent *extents,
                             struct writer *writer, struct error *error) {
    const struct weight_source *source = plan->source;
    const struct format *format = format_of(source->type.dtype);
    for (int64_t row = 0; row < row_scale_count(&plan->packed); row++) {
        float given;
        if (!read_scale("scales", &source->scales, row, source->rows, 1, &given, error))
            return false;
        float scale = given * found_scale(source, format, extents, row);
        if (!isfinite(scale))
            return fail(error, BSK_INVALID,
                        "scales has %g at row %" PRId64
                        "; times the row's block scales, that is more than f32 holds",
                        given, row % source->rows);
        if (!writer_write(writer, &scale, sizeof scale, error))
            return false;
    }
    return true;
}

static bool write_block_scales(const struct pack_plan *plan, struct writer *writer,
                               struct error *error) {
    const struct weight_source *source = plan->source;
    for (int64_t i = 0; i < block_scale_count(&plan->packed); i++) {
        float scale;
        if (!read_scale("block_scales", &source->block_scales, i,
                        ceil_div(source->rows, SCALE_BLOCK), ceil_div(source->cols, SCALE_BLOCK),
                        &scale, error) ||
            !writer_write(writer, &scale, sizeof scale, error))
            return false;
    }
    return true;
}

bool trailer_write(const struct pack_plan *plan, const struct extent *extents,
                   struct writer *writer, struct error *error) {
    return writer_write(writer, plan->tables, plan->table_bytes, error) &&
           write_row_scales(plan, extents, writer, error) &&
           write_block_scales(plan, writer, error) && writer_flush(writer, error);
}
