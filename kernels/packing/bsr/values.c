#include "kernels/packing/bsr/values.h"

#include <inttypes.h>

/* The first of these blocks at or after a block column. */
static int64_t first_from(const struct bsr_pattern *pattern, struct range blocks, int64_t column) {
    while (blocks.begin < blocks.end) {
        int64_t middle = (blocks.begin + blocks.end) / 2;
        if (pattern->blocks[middle].column < column)
            blocks.begin = middle + 1;
        else
            blocks.end = middle;
    }
    return blocks.begin;
}

static bool overflows(double sum, bsk_dtype dtype) {
    if (dtype_is_half(dtype))
        return isfinite(sum) && !isfinite(half_to_float(float_to_half((float)sum, dtype), dtype));
    return dtype == BSK_I8 ? sum < INT8_MIN || sum > INT8_MAX : fabs(sum) > 448;
}

/* Part of one row of a block that is given `repeats` times. Returns how much did not overflow. */
static int64_t copy_run(const struct matrix *values, const struct bsr_block *block, int64_t repeats,
                        int64_t row, struct range cols, element *to) {
    int64_t count = cols.end - cols.begin;
    if (repeats == 1) {
        load_elements(to, matrix_at(values, block->index, row, cols.begin), values->dtype,
                      values->col_stride, count);
        return count;
    }
    for (int64_t k = 0; k < count; k++) {
        double sum = 0;
        for (int64_t i = 0; i < repeats; i++)
            sum += element_value(
                element_load(matrix_at(values, block[i].index, row, cols.begin + k), values->dtype),
                values->dtype);
        if (overflows(sum, values->dtype))
            return k;
        to[k] = element_nearest((float)sum, values->dtype);
    }
    return count;
}

static bool copy_block_row(const struct bsr_pattern *pattern, struct window window,
                           int64_t block_row, element *to, struct error *error) {
    const struct weight_source *source = pattern->source;
    struct matrix values = matrix_of(&source->values);
    struct range blocks = bsr_pattern_row(pattern, window.matrix, block_row);
    int64_t top = block_row * pattern->block_height;
    int64_t bottom =
        min64(min64(top + pattern->block_height, window.top + window.rows), source->rows);
    int64_t right = min64(window.left + window.cols, source->cols);
    for (int64_t i = first_from(pattern, blocks, window.left / pattern->block_width), repeats;
         i < blocks.end && pattern->blocks[i].column * pattern->block_width < right; i += repeats) {
        int64_t left = pattern->blocks[i].column * pattern->block_width;
        struct range cols = {max64(window.left - left, 0),
                             min64(right - left, pattern->block_width)};
        repeats = bsr_pattern_repeats(pattern, i, blocks.end);
        for (int64_t row = max64(top, window.top); row < bottom; row++) {
            int64_t done =
                copy_run(&values, &pattern->blocks[i], repeats, row - top, cols,
                         &to[(row - window.top) * window.cols + left + cols.begin - window.left]);
            if (cols.begin + done < cols.end)
                return fail(error, BSK_INVALID,
                            "repeated blocks at row %" PRId64 ", column %" PRId64
                            " add up to more than %s holds",
                            row, left + cols.begin + done, dtype_name(source->values.dtype));
        }
    }
    return true;
}

bool bsr_copy(const struct bsr_pattern *pattern, struct window window, element *to,
              struct error *error) {
    int64_t bottom = min64(window.top + window.rows, pattern->source->rows);
    for (int64_t row = window.top / pattern->block_height; row * pattern->block_height < bottom;
         row++)
        if (!copy_block_row(pattern, window, row, to, error))
            return false;
    return true;
}
