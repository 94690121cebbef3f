#include "kernels/packing/bsr/band.h"

#include <stdlib.h>

bool band_create(const struct bsr_pattern *pattern, struct band *band, struct error *error) {
    size_t k_blocks = (size_t)ceil_div(pattern->source->cols, k_block_depth(pattern->source)) + 1;
    *band = (struct band){pattern, 0, -BAND_ROWS, calloc(k_blocks, sizeof *band->cells),
                          calloc(k_blocks, sizeof *band->k_blocks)};
    return (band->cells && band->k_blocks) || fail_no_memory(error);
}

void band_free(struct band *band) {
    free(band->cells);
    free(band->k_blocks);
}

/* `rows` are the band's that the block row has. */
static void mark_block_row(struct band *band, int64_t block_row, struct range rows) {
    const struct bsr_pattern *pattern = band->pattern;
    int64_t depth = k_block_depth(pattern->source);
    unsigned cells = (1U << ceil_div(rows.end, CELL_ROWS)) - (1U << rows.begin / CELL_ROWS);
    struct range blocks = bsr_pattern_row(pattern, band->matrix, block_row);
    for (int64_t i = blocks.begin; i < blocks.end;
         i += bsr_pattern_repeats(pattern, i, blocks.end)) {
        int64_t left = pattern->blocks[i].column * pattern->block_width;
        int64_t right = min64(left + pattern->block_width, pattern->source->cols);
        band->elements += (rows.end - rows.begin) * (right - left);
        for (int64_t k_block = left / depth; k_block * depth < right; k_block++) {
            if (!band->cells[k_block])
                band->k_blocks[band->count++] = (int32_t)k_block;
            band->cells[k_block] |= (uint16_t)cells;
        }
    }
}

static int ascending(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

bool band_next(struct band *band) {
    const struct weight_source *source = band->pattern->source;
    int64_t height = band->pattern->block_height;
    while (band->count)
        band->cells[band->k_blocks[--band->count]] = 0;
    band->elements = 0;
    band->top += BAND_ROWS;
    if (band->top >= source->rows) {
        band->matrix = source->rows ? (band->matrix + 1) % source->batch : 0;
        band->top = band->matrix ? 0 : -BAND_ROWS;
        if (!band->matrix)
            return false;
    }
    int64_t bottom = min64(band->top + BAND_ROWS, source->rows);
    for (int64_t row = band->top / height; row * height < bottom; row++)
        mark_block_row(band, row,
                       (struct range){max64(row * height, band->top) - band->top,
                                      min64((row + 1) * height, bottom) - band->top});
    qsort(band->k_blocks, (size_t)band->count, sizeof *band->k_blocks, ascending);
    return true;
}

bool band_has_paired_groups(const struct band *band) {
    bool paired_groups = band->top + COARSE_GROUP < band->pattern->source->rows;
    for (int32_t i = 0; i < band->count; i++)
        paired_groups &=
            band->cells[band->k_blocks[i]] > 0xFF && band->cells[band->k_blocks[i]] & 0xFF;
    return paired_groups;
}

/* The group's strips in the next K block, as if that were a K tile's first. */
static uint64_t next_strips(const struct k_tile_iterator *k_tiles) {
    const struct form *form = &k_tiles->tiling.form;
    int strip_cells = form->strip_rows / CELL_ROWS;
    unsigned cells = k_tiles->band->cells[k_tiles->band->k_blocks[k_tiles->next]];
    uint64_t strips = 0;
    cells >>= k_tiles->top / CELL_ROWS;
    for (int row = 0; row * form->strip_rows < form->group_rows; row++, cells >>= strip_cells)
        strips |= (uint64_t)(cells % (1U << strip_cells) != 0) << K_BLOCKS * row;
    return strips;
}

static void gather_k_tile(struct k_tile_iterator *k_tiles) {
    const struct band *band = k_tiles->band;
    struct k_tile *k_tile = &k_tiles->pending;
    for (; k_tiles->next < band->count; k_tiles->next++) {
        int32_t k_block = band->k_blocks[k_tiles->next];
        if (!k_tile->strips)
            k_tile->column = (k_block - k_block % k_tiles->tiling.alignment) * STRIP_COLS;
        if (k_block - k_tile->column / STRIP_COLS >= K_BLOCKS)
            return;
        k_tile->strips |= next_strips(k_tiles) << (k_block - k_tile->column / STRIP_COLS);
    }
}

bool k_tile_next(struct k_tile_iterator *k_tiles, struct k_tile *k_tile) {
    const uint64_t lefts = 0x5555555555555555;
    uint64_t *strips = &k_tiles->pending.strips;
    if (!*strips)
        gather_k_tile(k_tiles);
    if (k_tiles->tiling.form.strip_rows == 2 * STRIP_COLS)
        *strips = ((*strips | *strips >> 1) & lefts) * 3;
    if (*strips && type_needs_tiles(k_tiles->band->pattern->source->type))
        *strips = WHOLE_K_TILE;
    *k_tile = k_tiles->pending;
    for (int bytes = 0; bytes < K_TILE_BYTES;
         bytes += k_tiles->tiling.form.strip_rows * STRIP_COLS * 2)
        *strips &= *strips - 1;
    k_tile->strips ^= *strips;
    return k_tile->strips != 0;
}
