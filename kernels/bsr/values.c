/* Reads a BSR matrix's elements by their places. */
#include "kernels/bsr/pattern.h"
#include "kernels/common/scalar.h"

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

/* Part of one row of a block that is given `repeats` times. Returns how much of it did not
 * overflow. */
static int64_t copy_run(const bsk_tensor *values, const struct bsr_block *block, int64_t repeats,
                        int64_t row, struct range cols, uint16_t *to) {
    const int64_t *stride = values->stride;
    const uint16_t *from =
        (const uint16_t *)values->data + row * stride[1] + cols.begin * stride[2];
    int64_t count = cols.end - cols.begin;
    if (repeats == 1) {
        copy_strided(to, from + block->index * stride[0], stride[2], count);
        return count;
    }
    for (int64_t k = 0; k < count; k++) {
        double exact = 0;
        for (int64_t i = 0; i < repeats; i++)
            exact += half_to_float(from[block[i].index * stride[0] + k * stride[2]], values->dtype);
        to[k] = float_to_half((float)exact, values->dtype);
        if (isfinite(exact) && !isfinite(half_to_float(to[k], values->dtype)))
            return k;
    }
    return count;
}

static bool copy_block_row(const struct bsr_pattern *pattern, struct window window,
                           int64_t block_row, uint16_t *to, struct error *error) {
    const struct weight_source *source = pattern->source;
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
                copy_run(&source->values, &pattern->blocks[i], repeats, row - top, cols,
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

bool bsr_pattern_copy(const struct bsr_pattern *pattern, struct window window, uint16_t *to,
                      struct error *error) {
    int64_t bottom = min64(window.top + window.rows, pattern->source->rows);
    memset(to, 0, (size_t)(window.rows * window.cols) * sizeof *to);
    for (int64_t row = window.top / pattern->block_height; row * pattern->block_height < bottom;
         row++)
        if (!copy_block_row(pattern, window, row, to, error))
            return false;
    return true;
}
