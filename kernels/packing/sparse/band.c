#include "kernels/packing/sparse/band.h"

#include <stdlib.h>

bool band_create(struct band *band, struct error *error) {
    size_t k_blocks = (size_t)ceil_div(band->source->cols, k_block_depth(band->source)) + 1;
    band->top = -BAND_ROWS;
    band->across = calloc(k_blocks, sizeof *band->across);
    band->k_blocks = calloc(k_blocks, sizeof *band->k_blocks);
    return (band->across && band->k_blocks) || fail_no_memory(error);
}

void band_free(struct band *band) {
    free(band->across);
    free(band->k_blocks);
}

/* Adds some elements to a cell. `row` is one of its own, within the band. */
static void mark(struct band *band, int64_t row, int64_t k_block, int64_t elements) {
    struct band_k_block *found = &band->across[k_block];
    if (!found->cells)
        band->k_blocks[band->count++] = (int32_t)k_block;
    found->cells |= (uint16_t)(1U << row / CELL_ROWS);
    found->elements[row / COARSE_GROUP] += (uint16_t)elements;
    band->elements[row / CELL_ROWS] += elements;
}

/* `rows` are within the band, and lie in one row of cells and one block row. */
static void mark_blocks(struct band *band, struct range rows) {
    const struct bsr_pattern *pattern = band->pattern;
    int64_t depth = k_block_depth(band->source);
    struct range blocks =
        bsr_pattern_row(pattern, band->matrix, (band->top + rows.begin) / pattern->block_height);
    for (int64_t i = blocks.begin; i < blocks.end;
         i += bsr_pattern_repeats(pattern, i, blocks.end)) {
        int64_t left = pattern->blocks[i].column * pattern->block_width;
        int64_t right = min64(left + pattern->block_width, band->source->cols);
        for (int64_t k_block = left / depth; k_block * depth < right; k_block++) {
            int64_t cols = min64(right, (k_block + 1) * depth) - max64(left, k_block * depth);
            mark(band, rows.begin, k_block, (rows.end - rows.begin) * cols);
        }
    }
}

static void mark_pattern(struct band *band, int64_t rows) {
    int64_t height = band->pattern->block_height;
    for (int64_t row = 0, end; row < rows; row = end) {
        end =
            min64(round_up(band->top + row + 1, height) - band->top, round_up(row + 1, CELL_ROWS));
        mark_blocks(band, (struct range){row, min64(end, rows)});
    }
}

static void mark_mask(struct band *band, int64_t rows) {
    for (int64_t row = 0; row < rows; row++) {
        const uint64_t *words =
            mask_row(band->mask, band->matrix * band->source->rows + band->top + row);
        for (int64_t i = 0; i < band->mask->row_words; i++) {
            int64_t k_block = i * (MASK_WORD_COLS / STRIP_COLS);
            for (uint64_t rest = words[i]; rest; rest >>= STRIP_COLS, k_block++)
                if ((uint16_t)rest)
                    mark(band, row, k_block, count_bits((uint16_t)rest));
        }
    }
}

static int ascending(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

bool band_next(struct band *band) {
    const struct weight_source *source = band->source;
    while (band->count)
        band->across[band->k_blocks[--band->count]] = (struct band_k_block){0};
    memset(band->elements, 0, sizeof band->elements);
    band->top += BAND_ROWS;
    if (band->top >= source->rows) {
        band->matrix = source->rows ? (band->matrix + 1) % source->batch : 0;
        band->top = band->matrix ? 0 : -BAND_ROWS;
        if (!band->matrix)
            return false;
    }
    (source->structure == BSK_BSR ? mark_pattern
                                  : mark_mask)(band, min64(BAND_ROWS, source->rows - band->top));
    qsort(band->k_blocks, (size_t)band->count, sizeof *band->k_blocks, ascending);
    return true;
}

int64_t band_elements(const struct band *band) {
    int64_t sum = 0;
    for (int cell = 0; cell < BAND_CELLS; cell++)
        sum += band->elements[cell];
    return sum;
}
