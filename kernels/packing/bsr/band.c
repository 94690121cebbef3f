#include "kernels/packing/bsr/band.h"

#include <stdlib.h>

bool band_create(const struct bsr_pattern *pattern, struct band *band, struct error *error) {
    size_t slices = (size_t)ceil_div(pattern->source->cols, slice_depth(pattern->source)) + 1;
    *band = (struct band){pattern, 0, -BAND_ROWS, calloc(slices, sizeof *band->cells),
                          calloc(slices, sizeof *band->slices)};
    return (band->cells && band->slices) || fail_no_memory(error);
}

void band_free(struct band *band) {
    free(band->cells);
    free(band->slices);
}

/* `rows` are the band's that the block row has. */
static void mark_block_row(struct band *band, int64_t block_row, struct range rows) {
    const struct bsr_pattern *pattern = band->pattern;
    int64_t depth = slice_depth(pattern->source);
    unsigned cells = (1U << ceil_div(rows.end, CELL_ROWS)) - (1U << rows.begin / CELL_ROWS);
    struct range blocks = bsr_pattern_row(pattern, band->matrix, block_row);
    for (int64_t i = blocks.begin; i < blocks.end;
         i += bsr_pattern_repeats(pattern, i, blocks.end)) {
        int64_t left = pattern->blocks[i].column * pattern->block_width;
        int64_t right = min64(left + pattern->block_width, pattern->source->cols);
        band->elements += (rows.end - rows.begin) * (right - left);
        for (int64_t slice = left / depth; slice * depth < right; slice++) {
            if (!band->cells[slice])
                band->slices[band->count++] = (int32_t)slice;
            band->cells[slice] |= (uint16_t)cells;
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
        band->cells[band->slices[--band->count]] = 0;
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
    qsort(band->slices, (size_t)band->count, sizeof *band->slices, ascending);
    return true;
}

bool band_has_twins(const struct band *band) {
    bool twins = band->top + COARSE_GROUP < band->pattern->source->rows;
    for (int32_t i = 0; i < band->count; i++)
        twins &= band->cells[band->slices[i]] > 0xFF && band->cells[band->slices[i]] & 0xFF;
    return twins;
}

/* The group's strips in the next slice, as if that were a step's first. */
static uint64_t next_strips(const struct stepper *stepper) {
    const struct form *form = &stepper->shaping.form;
    int strip_cells = form->strip_rows / CELL_ROWS;
    unsigned cells = stepper->band->cells[stepper->band->slices[stepper->next]];
    uint64_t strips = 0;
    cells >>= stepper->top / CELL_ROWS;
    for (int row = 0; row * form->strip_rows < form->group_rows; row++, cells >>= strip_cells)
        strips |= (uint64_t)(cells % (1U << strip_cells) != 0) << STEP_SLICES * row;
    return strips;
}

static void gather_step(struct stepper *stepper) {
    const struct band *band = stepper->band;
    struct step *step = &stepper->pending;
    for (; stepper->next < band->count; stepper->next++) {
        int32_t slice = band->slices[stepper->next];
        if (!step->strips)
            step->column = (slice - slice % stepper->shaping.alignment) * STRIP_COLS;
        if (slice - step->column / STRIP_COLS >= STEP_SLICES)
            return;
        step->strips |= next_strips(stepper) << (slice - step->column / STRIP_COLS);
    }
}

bool stepper_next(struct stepper *stepper, struct step *step) {
    const uint64_t lefts = 0x5555555555555555;
    uint64_t *strips = &stepper->pending.strips;
    if (!*strips)
        gather_step(stepper);
    if (stepper->shaping.form.strip_rows == 2 * STRIP_COLS)
        *strips = ((*strips | *strips >> 1) & lefts) * 3;
    if (*strips && type_needs_tiles(stepper->band->pattern->source->type))
        *strips = WHOLE_STEP;
    *step = stepper->pending;
    for (int bytes = 0; bytes < STEP_BYTES;
         bytes += stepper->shaping.form.strip_rows * STRIP_COLS * 2)
        *strips &= *strips - 1;
    step->strips ^= *strips;
    return step->strips != 0;
}
