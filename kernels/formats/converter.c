#include "kernels/formats/converter.h"

#include "kernels/formats/tile.h"

#include <inttypes.h>
#include <stdlib.h>

enum { RUN = NVFP4_BLOCK, CHUNK = 4096 };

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
    const struct weight_source *source = converter->pattern->source;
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
    return source->format.two_of_four && !source->prune;
}

/* From left to right, through the runs that its blocks touch. */
static bool scan_row(const struct converter *converter, int64_t matrix, int64_t row,
                     struct range blocks, struct error *error) {
    const struct bsr_pattern *pattern = converter->pattern;
    const struct weight_source *source = pattern->source;
    struct window line = {matrix, row, 0, 1};
    element elements[CHUNK];
    for (int64_t i = blocks.begin; i < blocks.end; i++) {
        int64_t left = pattern->blocks[i].column * pattern->block_width;
        int64_t right = round_up(min64(left + pattern->block_width, source->cols), RUN);
        for (line.left = max64(line.left, left - left % RUN); line.left < right;
             line.left += line.cols) {
            line.cols = min64(right - line.left, CHUNK);
            if (!bsr_pattern_copy(pattern, line, elements, error) ||
                (must_check(source) && !check_two_of_four(source, line, elements, error)) ||
                (converter->largest && !measure(converter, line, elements, error)))
                return false;
        }
    }
    return true;
}

static bool scan(const struct converter *converter, struct error *error) {
    const struct bsr_pattern *pattern = converter->pattern;
    for (int64_t i = 0; i < pattern->source->batch * pattern->block_rows; i++) {
        int64_t matrix = i / pattern->block_rows;
        struct range blocks = bsr_pattern_row(pattern, matrix, i % pattern->block_rows);
        int64_t top = i % pattern->block_rows * pattern->block_height;
        int64_t bottom = min64(top + pattern->block_height, pattern->source->rows);
        for (int64_t row = top; blocks.begin < blocks.end && row < bottom; row++)
            if (!scan_row(converter, matrix, row, blocks, error))
                return false;
    }
    return true;
}

bool converter_create(const struct bsr_pattern *pattern, struct converter *converter,
                      struct error *error) {
    const struct weight_source *source = pattern->source;
    *converter = (struct converter){pattern};
    if (!source_is_quantised_here(source))
        return !must_check(source) || scan(converter, error);
    converter->largest = calloc((size_t)(source->batch * source->rows) + 1, sizeof(float));
    return converter->largest ? scan(converter, error) : fail_no_memory(error);
}

void converter_free(struct converter *converter) {
    free(converter->largest);
}

static void prune(element *elements, int64_t count, bsk_dtype dtype) {
    for (element *four = elements; four < elements + count; four += 4) {
        unsigned places = sparse24_places(four, dtype);
        for (unsigned i = 0; i < 4; i++)
            four[i] = i == places % 4 || i == places / 4 ? four[i] : 0;
    }
}

static void quantise_nvfp4(element *run, const float *values) {
    float largest = 0;
    for (int i = 0; i < RUN; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    uint8_t scale = nvfp4_scale_for(largest);
    for (int i = 0; i < RUN; i++)
        run[i] = nvfp4_element(scale, float_to_e2m1(values[i] / e4m3_to_float(scale)));
}

static void quantise_row(element *row, int64_t count, bsk_dtype from, bsk_dtype to, float largest) {
    float scale = scale_for(largest, to);
    for (element *run = row; run < row + count; run += RUN) {
        float values[RUN];
        for (int i = 0; i < RUN; i++)
            values[i] = half_to_float(run[i], from) / scale;
        if (to == BSK_NVFP4)
            quantise_nvfp4(run, values);
        else
            for (int i = 0; i < RUN; i++)
                run[i] = element_nearest(values[i], to);
    }
}

/* What was checked is pruned too: the source may have changed since. */
bool converter_copy(const struct converter *converter, struct window window, element *to,
                    struct error *error) {
    const struct weight_source *source = converter->pattern->source;
    if (!bsr_pattern_copy(converter->pattern, window, to, error))
        return false;
    if (source->format.two_of_four)
        prune(to, window.rows * window.cols, source->values.dtype);
    int64_t rows = converter->largest ? min64(window.rows, source->rows - window.top) : 0;
    for (int64_t row = 0; row < rows; row++)
        quantise_row(to + row * window.cols, window.cols, source->values.dtype,
                     source->format.dtype,
                     converter->largest[window.matrix * source->rows + window.top + row]);
    return true;
}
