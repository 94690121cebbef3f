/* Reads a matrix's elements by their places. */
#include "kernels/bsr/pattern.h"

#include <inttypes.h>

int64_t bsr_pattern_repeats(const struct bsr_pattern *pattern, int64_t first, int64_t end) {
    int64_t next = first + 1;
    while (next < end && pattern->blocks[next].column == pattern->blocks[first].column)
        next++;
    return next - first;
}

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

/* `line` is a window of one row that does not overhang. */
static bool copy_nvfp4(const struct weight_source *source, struct window line, element *to,
                       struct error *error) {
    struct matrix codes = matrix_of(&source->values);
    struct matrix scales = matrix_of(&source->block_scales);
    for (int64_t col = line.left; col < line.left + line.cols; col++) {
        uint8_t pair = *(const uint8_t *)matrix_at(&codes, line.matrix, line.top, col / 2);
        uint8_t scale =
            *(const uint8_t *)matrix_at(&scales, line.matrix, line.top, col / NVFP4_BLOCK);
        if (isnan(e4m3_to_float(scale)))
            return fail(error, BSK_INVALID,
                        "block_scales has a NaN at row %" PRId64 ", column %" PRId64, line.top,
                        col / NVFP4_BLOCK);
        *to++ = nvfp4_element(scale, col % 2 ? pair / 16U : pair);
    }
    return true;
}

static bool copy_dense(const struct weight_source *source, struct window window, element *to,
                       struct error *error) {
    struct matrix values = matrix_of(&source->values);
    struct window line = {window.matrix, window.top, window.left, 1,
                          min64(window.cols, source->cols - window.left)};
    for (; line.top < min64(window.top + window.rows, source->rows);
         line.top++, to += window.cols) {
        if (values.dtype != BSK_U8)
            load_elements(to, matrix_at(&values, line.matrix, line.top, line.left), values.dtype,
                          values.col_stride, line.cols);
        else if (!copy_nvfp4(source, line, to, error))
            return false;
    }
    return true;
}

bool bsr_pattern_copy(const struct bsr_pattern *pattern, struct window window, element *to,
                      struct error *error) {
    int64_t bottom = min64(window.top + window.rows, pattern->source->rows);
    memset(to, 0, (size_t)(window.rows * window.cols) * sizeof *to);
    if (pattern->source->structure == BSK_DENSE)
        return copy_dense(pattern->source, window, to, error);
    for (int64_t row = window.top / pattern->block_height; row * pattern->block_height < bottom;
         row++)
        if (!copy_block_row(pattern, window, row, to, error))
            return false;
    return true;
}
