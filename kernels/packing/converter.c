#include "kernels/packing/converter.h"

#include "kernels/formats/sparse24/codec.h"
#include "kernels/packing/bsr/values.h"

#include <inttypes.h>
#include <stdlib.h>

enum { CHUNK = 4096 }; /* elements */

static bool copy_dense(const struct weight_source *source, struct window window, element *to,
                       struct error *error) {
    struct matrix values = matrix_of(&source->values);
    struct matrix block_scales = matrix_of(&source->block_scales);
    struct row_span span = {
        window.matrix, window.top, {window.left, min64(window.left + window.cols, source->cols)}};
    for (; span.row < min64(window.top + window.rows, source->rows);
         span.row++, to += window.cols) {
        if (values.dtype != BSK_U8)
            load_elements(to, matrix_at(&values, span.matrix, span.row, window.left), values.dtype,
                          values.col_stride, span.cols.end - window.left);
        else if (!format_of(source->type.dtype)
                      ->narrow.read(&values, &block_scales, span, to, error))
            return false;
    }
    return true;
}

/* Copies a window's elements as they were given, without conversion. */
static bool copy_window(const struct converter *converter, struct window window, element *to,
                        struct error *error) {
    memset(to, 0, (size_t)(window.rows * window.cols) * sizeof *to);
    return converter->source->structure == BSK_BSR
               ? bsr_copy(&converter->pattern, window, to, error)
               : copy_dense(converter->source, window, to, error);
}

static bool fail_at(const struct weight_source *source, struct window line, int64_t col,
                    const char *what, struct error *error) {
    (void)fail(error, BSK_INVALID, "row %" PRId64 ", column %" PRId64 " %s", line.top,
               line.left + col, what);
    return source->batch > 1 && fail_within(error, "matrix %" PRId64, line.matrix);
}

static bool check_two_of_four(const struct weight_source *source, struct window line,
                              const element *elements, struct error *error) {
    for (int64_t col = 0, count = 0; col < line.cols; col++) {
        count = (col % 4 ? count : 0) + (element_rank(elements[col], source->values.dtype) != 0);
        if (count > 2)
            return fail_at(
                source, line, col,
                "is a third non-zero among four, so the weight is not 2:4; ask for pruning", error);
    }
    return true;
}

static bool measure(const struct converter *converter, struct window line, const element *elements,
                    struct error *error) {
    const struct weight_source *source = converter->source;
    float *largest = &converter->largest[line.matrix * source->rows + line.top];
    for (int64_t col = 0; col < line.cols; col++) {
        float magnitude = fabsf(half_to_float(elements[col], source->values.dtype));
        if (!isfinite(magnitude))
            return fail_at(source, line, col, "is not finite, so it cannot be quantised", error);
        *largest = magnitude > *largest ? magnitude : *largest;
    }
    return true;
}

static bool must_check(const struct weight_source *source) {
    return source->type.two_of_four && !source->prune;
}

/* Scans the runs that these columns touch. `line` is one row, and moves past them. */
static bool scan_columns(const struct converter *converter, struct window *line, struct range cols,
                         struct error *error) {
    const struct weight_source *source = converter->source;
    int64_t right = round_up(min64(cols.end, source->cols), QUANTISED_RUN);
    element elements[CHUNK];
    for (line->left = max64(line->left, cols.begin - cols.begin % QUANTISED_RUN);
         line->left < right; line->left += line->cols) {
        line->cols = min64(right - line->left, CHUNK);
        if (!copy_window(converter, *line, elements, error) ||
            (must_check(source) && !check_two_of_four(source, *line, elements, error)) ||
            (converter->largest && !measure(converter, *line, elements, error)))
            return false;
    }
    return true;
}

static bool scan_dense(const struct converter *converter, struct error *error) {
    const struct weight_source *source = converter->source;
    for (int64_t i = 0; source->cols && i < source->batch * source->rows; i++)
        if (!scan_columns(converter, &(struct window){i / source->rows, i % source->rows, 0, 1},
                          (struct range){0, source->cols}, error))
            return false;
    return true;
}

static bool scan_blocks(const struct converter *converter, struct window line, struct range blocks,
                        struct error *error) {
    const struct bsr_pattern *pattern = &converter->pattern;
    for (int64_t i = blocks.begin; i < blocks.end; i++) {
        int64_t left = pattern->blocks[i].column * pattern->block_width;
        if (!scan_columns(converter, &line, (struct range){left, left + pattern->block_width},
                          error))
            return false;
    }
    return true;
}

static bool scan_bsr(const struct converter *converter, struct error *error) {
    const struct bsr_pattern *pattern = &converter->pattern;
    for (int64_t i = 0; i < pattern->source->batch * pattern->block_rows; i++) {
        int64_t matrix = i / pattern->block_rows;
        struct range blocks = bsr_pattern_row(pattern, matrix, i % pattern->block_rows);
        int64_t top = i % pattern->block_rows * pattern->block_height;
        int64_t bottom = min64(top + pattern->block_height, pattern->source->rows);
        for (int64_t row = top; blocks.begin < blocks.end && row < bottom; row++)
            if (!scan_blocks(converter, (struct window){matrix, row, 0, 1}, blocks, error))
                return false;
    }
    return true;
}

bool converter_create(const struct weight_source *source, struct converter *converter,
                      struct error *error) {
    bool sparse = source->structure == BSK_BSR;
    *converter = (struct converter){source};
    if (sparse && !bsr_pattern_read(source, &converter->pattern, error))
        return false;
    if (source_is_quantised_here(source)) {
        converter->largest = calloc((size_t)(source->batch * source->rows) + 1, sizeof(float));
        if (!converter->largest)
            return fail_no_memory(error);
    }
    return !(converter->largest || must_check(source)) ||
           (sparse ? scan_bsr : scan_dense)(converter, error);
}

void converter_free(struct converter *converter) {
    bsr_pattern_free(&converter->pattern);
    free(converter->largest);
}

static void prune(element *elements, int64_t count, bsk_dtype dtype) {
    for (element *four = elements; four < elements + count; four += 4) {
        unsigned places = sparse24_places(four, dtype);
        for (unsigned i = 0; i < 4; i++)
            four[i] = i == places % 4 || i == places / 4 ? four[i] : 0;
    }
}

static void quantise_row(element *row, int64_t count, bsk_dtype from, const struct format *to,
                         float largest) {
    float scale = scale_for(largest, to->largest_code);
    for (element *run = row; run < row + count; run += QUANTISED_RUN) {
        float values[QUANTISED_RUN];
        for (int i = 0; i < QUANTISED_RUN; i++)
            values[i] = half_to_float(run[i], from) / scale;
        to->encode(values, run);
    }
}

/* A weight that passed the 2:4 check is pruned too: the source may have changed since. */
bool converter_copy(const struct converter *converter, struct window window, element *to,
                    struct error *error) {
    const struct weight_source *source = converter->source;
    if (!copy_window(converter, window, to, error))
        return false;
    if (source->type.two_of_four)
        prune(to, window.rows * window.cols, source->values.dtype);
    int64_t rows = converter->largest ? min64(window.rows, source->rows - window.top) : 0;
    for (int64_t row = 0; row < rows; row++)
        quantise_row(to + row * window.cols, window.cols, source->values.dtype,
                     format_of(source->type.dtype),
                     converter->largest[window.matrix * source->rows + window.top + row]);
    return true;
}
