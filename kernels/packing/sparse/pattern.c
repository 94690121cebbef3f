#include "kernels/packing/sparse/pattern.h"

#include <inttypes.h>
#include <stdlib.h>

static int64_t read_index(const bsk_tensor *vector, int64_t i) {
    if (vector->dtype == BSK_I32)
        return ((const volatile int32_t *)vector->data)[i * vector->stride[0]];
    return ((const volatile int64_t *)vector->data)[i * vector->stride[0]];
}

static bool check_counts(const struct weight_source *source, int64_t rows, struct error *error) {
    int64_t blocks = source->values.shape[0];
    if (blocks > BSR_MAX_BLOCKS || rows > BSR_MAX_BLOCKS)
        return fail(error, BSK_LIMIT,
                    "%" PRId64 " blocks in %" PRId64 " block rows; the limit for each is %d",
                    blocks, rows, BSR_MAX_BLOCKS);
    if (source->row_offsets.shape[0] != rows + 1)
        return fail(error, BSK_INVALID,
                    "row_offsets has %" PRId64 " entries; %" PRId64 " block rows need one more",
                    source->row_offsets.shape[0], rows);
    if (source->columns.shape[0] != blocks)
        return fail(error, BSK_INVALID,
                    "columns has %" PRId64 " entries, but values has %" PRId64 " blocks",
                    source->columns.shape[0], blocks);
    return true;
}

static bool read_offsets(const struct weight_source *source, int64_t rows, int32_t *offsets,
                         struct error *error) {
    int64_t blocks = source->values.shape[0];
    for (int64_t row = 0; row <= rows; row++) {
        int64_t offset = read_index(&source->row_offsets, row);
        int64_t least = row == rows ? blocks : row ? offsets[row - 1] : 0;
        if (offset < least || offset > (row ? blocks : 0))
            return fail(error, BSK_INVALID,
                        "row_offsets[%" PRId64 "] is %" PRId64
                        "; offsets must rise from 0 to the %" PRId64 " blocks",
                        row, offset, blocks);
        offsets[row] = (int32_t)offset;
    }
    return true;
}

static int by_column(const void *left, const void *right) {
    const struct bsr_block *a = left;
    const struct bsr_block *b = right;
    return a->column != b->column ? a->column - b->column : a->index - b->index;
}

static bool read_columns(const struct weight_source *source, int64_t rows,
                         struct bsr_pattern *pattern, struct error *error) {
    int64_t block_cols = ceil_div(source->cols, pattern->block_width);
    for (int64_t row = 0; row < rows; row++) {
        int32_t first = pattern->offsets[row];
        int32_t end = pattern->offsets[row + 1];
        bool is_sorted = true;
        for (int32_t i = first; i < end; i++) {
            int64_t column = read_index(&source->columns, i);
            if (column < 0 || column >= block_cols)
                return fail(error, BSK_INVALID,
                            "column %" PRId64 " in block row %" PRId64
                            " is outside the matrix's %" PRId64 " block columns",
                            column, row, block_cols);
            pattern->blocks[i] = (struct bsr_block){(int32_t)column, i};
            is_sorted &= i == first || pattern->blocks[i - 1].column <= column;
        }
        if (!is_sorted)
            qsort(pattern->blocks + first, (size_t)(end - first), sizeof *pattern->blocks,
                  by_column);
        for (int64_t i = first, repeats; i < end; i += repeats) {
            repeats = bsr_pattern_repeats(pattern, i, end);
            pattern->most_repeats = max64(pattern->most_repeats, repeats);
        }
    }
    return true;
}

bool bsr_pattern_read(const struct weight_source *source, struct bsr_pattern *pattern,
                      struct error *error) {
    const int64_t *shape = source->values.shape;
    *pattern = (struct bsr_pattern){source, shape[1], shape[2], ceil_div(source->rows, shape[1])};
    int64_t rows = source->batch * pattern->block_rows;
    if (!check_counts(source, rows, error))
        return false;
    pattern->offsets = calloc((size_t)rows + 1, sizeof *pattern->offsets);
    pattern->blocks = calloc((size_t)shape[0] + 1, sizeof *pattern->blocks);
    if (!pattern->offsets || !pattern->blocks)
        return fail_no_memory(error);
    return read_offsets(source, rows, pattern->offsets, error) &&
           read_columns(source, rows, pattern, error);
}

void bsr_pattern_free(struct bsr_pattern *pattern) {
    free(pattern->offsets);
    free(pattern->blocks);
}
