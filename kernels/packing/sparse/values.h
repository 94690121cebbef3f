/* Reads a row of a BSR matrix, run by run from left to right. */
#pragma once

#include "kernels/packing/bad_values.h"
#include "kernels/packing/run.h"
#include "kernels/packing/sparse/pattern.h"

struct bsr_cursor {
    struct range blocks; /* the block row's, less some that lie left of the next run */
    int32_t row;         /* within a block */
};

HOST_DEVICE int64_t bsr_block_left(const struct bsr_pattern *pattern, int64_t block) {
    return pattern->blocks[block].column * pattern->block_width;
}

/* The row must be one of the matrix's. */
HOST_DEVICE struct bsr_cursor bsr_seek(const struct bsr_pattern *pattern, struct position at) {
    int32_t height = (int32_t)pattern->block_height;
    struct range blocks = bsr_pattern_row(pattern, at.matrix, at.row / height);
    for (int64_t end = blocks.end; blocks.begin < end;) {
        int64_t middle = (blocks.begin + end) >> 1;
        if (bsr_block_left(pattern, middle) + pattern->block_width <= at.col)
            blocks.begin = middle + 1;
        else
            end = middle;
    }
    return (struct bsr_cursor){blocks, at.row % height};
}

HOST_DEVICE bool bsr_sum_overflows(double sum, bsk_dtype dtype) {
    if (dtype_is_half(dtype))
        return isfinite(sum) && !isfinite(half_to_float(float_to_half((float)sum, dtype), dtype));
    return dtype == BSK_I8 ? sum < INT8_MIN || sum > INT8_MAX : fabs(sum) > 448;
}

/* Adds up an element of a block that is given several times. Fails if that overflows its type. */
HOST_DEVICE bool bsr_sum(const struct matrix *values, const struct bsr_block *block,
                         int64_t repeats, int64_t row, int64_t col, element *result) {
    bsk_dtype dtype = values->dtype;
    double sum = 0;
    ROLLED
    for (int64_t i = 0; i < repeats; i++)
        sum +=
            element_value(element_load(matrix_at(values, block[i].index, row, col), dtype), dtype);
    if (bsr_sum_overflows(sum, dtype))
        return false;
    /* Processors differ in the sign and payload of a sum that is NaN. */
    *result = element_nearest(isnan(sum) ? bits_float(0x7FC00000) : (float)sum, dtype);
    return true;
}

/* An element of a block that is given `repeats` times. `at` is its place in the matrix. */
HOST_DEVICE element bsr_element(const struct matrix *values, const struct bsr_block *block,
                                int64_t repeats, int64_t row, int64_t col, struct position at,
                                struct bad_values *bad) {
    element value = 0;
    if (repeats == 1)
        value = element_load(matrix_at(values, block->index, row, col), values->dtype);
    else if (!bsr_sum(values, block, repeats, row, col, &value))
        bad_value_note(bad, SUM_OVERFLOWS, at);
    return value;
}

/* Reads `count` elements into a run that starts as zeros. */
HOST_DEVICE void bsr_read_run(const struct bsr_pattern *pattern, const struct matrix *values,
                              struct bsr_cursor *cursor, struct position first, int count,
                              element *run, struct bad_values *bad) {
    int64_t end = cursor->blocks.end;
    int64_t right = first.col + count;
    for (int64_t i = cursor->blocks.begin, repeats; i < end; i += repeats) {
        const struct bsr_block *block = &pattern->blocks[i];
        int64_t left = bsr_block_left(pattern, i);
        if (left >= right)
            return;
        repeats = pattern->most_repeats > 1 ? bsr_pattern_repeats(pattern, i, end) : 1;
        if (left + pattern->block_width <= right)
            cursor->blocks.begin = i + repeats;
        struct range cols = {max64(left, first.col), min64(left + pattern->block_width, right)};
        if (repeats == 1 && cols.end - cols.begin == count) {
            run_load(run, values, matrix_at(values, block->index, cursor->row, first.col - left),
                     count);
            return;
        }
        ROLLED
        for (int64_t col = cols.begin; col < cols.end; col++)
            run_set(run, (int)(col - first.col),
                    bsr_element(values, block, repeats, cursor->row, col - left,
                                (struct position){first.matrix, first.row, (int32_t)col}, bad));
    }
}
