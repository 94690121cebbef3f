/* Regroups a BSR matrix's blocks into the tiles of layout.h, one row of tiles at a time. */
#include "kernels/common/pack.h"
#include "kernels/bsr/layout.h"
#include "kernels/bsr/pattern.h"
#include "kernels/common/scalar.h"

#include <inttypes.h>
#include <stdlib.h>

struct packer {
    const struct weight_source *source;
    struct bsr_pattern pattern;
    int64_t row_count; /* rows of tiles in one matrix */
};

/* Walks one row of tiles from left to right, with a cursor in each block row that crosses it. */
struct walk {
    const struct packer *packer;
    int64_t top, first_block_row, block_rows;
    int64_t column; /* of the current tile */
    int32_t next[BSR_TILE_ROWS], end[BSR_TILE_ROWS];
};

static void walk_start(struct walk *walk, const struct packer *packer, int64_t row) {
    const struct bsr_pattern *pattern = &packer->pattern;
    walk->packer = packer;
    walk->top = row % packer->row_count * BSR_TILE_ROWS;
    walk->first_block_row = walk->top / pattern->block_height;
    int64_t bottom = min64(walk->top + BSR_TILE_ROWS, packer->source->rows);
    walk->block_rows = ceil_div(bottom, pattern->block_height) - walk->first_block_row;
    walk->column = -1;
    const int32_t *offsets =
        pattern->offsets + row / packer->row_count * pattern->block_rows + walk->first_block_row;
    for (int i = 0; i < walk->block_rows; i++) {
        walk->next[i] = offsets[i];
        walk->end[i] = offsets[i + 1];
    }
}

static int64_t block_left(const struct bsr_pattern *pattern, int32_t block) {
    return pattern->blocks[block].column * pattern->block_width;
}

/* Moves to the next tile that a block touches. */
static bool walk_next(struct walk *walk) {
    const struct bsr_pattern *pattern = &walk->packer->pattern;
    int64_t from = (walk->column + 1) * BSR_TILE_COLS;
    int64_t nearest = INT64_MAX;
    for (int i = 0; i < walk->block_rows; i++) {
        while (walk->next[i] < walk->end[i] &&
               block_left(pattern, walk->next[i]) + pattern->block_width <= from)
            walk->next[i]++;
        if (walk->next[i] < walk->end[i])
            nearest = min64(nearest, max64(block_left(pattern, walk->next[i]), from));
    }
    walk->column = nearest / BSR_TILE_COLS;
    return nearest < walk->packer->source->cols;
}

/* One element of a block that is given `repeats` times. False if the sum overflows its type. */
static bool add_up(const bsk_tensor *values, const struct bsr_block *block, int32_t repeats,
                   int64_t element, uint16_t *sum) {
    const uint16_t *data = (const uint16_t *)values->data + element;
    if (repeats == 1) {
        *sum = data[block->index * values->stride[0]];
        return true;
    }
    double exact = 0;
    for (int32_t i = 0; i < repeats; i++)
        exact += half_to_float(data[block[i].index * values->stride[0]], values->dtype);
    *sum = float_to_half((float)exact, values->dtype);
    return !isfinite(exact) || isfinite(half_to_float(*sum, values->dtype));
}

/* Copies the part of a block that lies in the current tile. */
static bool place(const struct walk *walk, int64_t block_row, int32_t block, int32_t repeats,
                  uint16_t *tile, struct error *error) {
    const struct weight_source *source = walk->packer->source;
    const struct bsr_pattern *pattern = &walk->packer->pattern;
    const int64_t *stride = source->values.stride;
    int64_t top = block_row * pattern->block_height;
    int64_t left = block_left(pattern, block);
    int64_t tile_left = walk->column * BSR_TILE_COLS;
    int64_t bottom =
        min64(min64(top + pattern->block_height, walk->top + BSR_TILE_ROWS), source->rows);
    int64_t right =
        min64(min64(left + pattern->block_width, tile_left + BSR_TILE_COLS), source->cols);
    for (int64_t row = max64(top, walk->top); row < bottom; row++)
        for (int64_t col = max64(left, tile_left); col < right; col++)
            if (!add_up(&source->values, &pattern->blocks[block], repeats,
                        (row - top) * stride[1] + (col - left) * stride[2],
                        &tile[bsr_tile_index((int)(row - walk->top), (int)(col - tile_left))]))
                return fail(error, BSK_INVALID,
                            "repeated blocks at row %" PRId64 ", column %" PRId64
                            " add up to more than %s holds",
                            row, col, dtype_name(source->values.dtype));
    return true;
}

static bool fill_tile(const struct walk *walk, uint16_t *tile, struct error *error) {
    const struct bsr_pattern *pattern = &walk->packer->pattern;
    int64_t right = (walk->column + 1) * BSR_TILE_COLS;
    memset(tile, 0, BSR_TILE_BYTES);
    for (int i = 0; i < walk->block_rows; i++) {
        int32_t block = walk->next[i];
        while (block < walk->end[i] && block_left(pattern, block) < right) {
            int32_t repeats = 1;
            while (block + repeats < walk->end[i] &&
                   pattern->blocks[block + repeats].column == pattern->blocks[block].column)
                repeats++;
            if (!place(walk, walk->first_block_row + i, block, repeats, tile, error))
                return false;
            block += repeats;
        }
    }
    return true;
}

static bool count_tiles(const struct packer *packer, struct bsr_row *rows,
                        struct packed_weight *packed, struct error *error) {
    for (int64_t row = 0; row < packed->batch * packer->row_count; row++) {
        struct walk walk;
        int32_t count = 0;
        for (walk_start(&walk, packer, row); walk_next(&walk);)
            count++;
        rows[row] =
            (struct bsr_row){(int32_t)(row % packer->row_count), (int32_t)packed->tiles, count};
        packed->tiles += count;
        packed->longest_row = max64(packed->longest_row, count);
        if (packed->tiles > BSR_MAX_BLOCKS)
            return fail(error, BSK_LIMIT, "the blocks touch more than %d tiles of %dx%d",
                        BSR_MAX_BLOCKS, BSR_TILE_ROWS, BSR_TILE_COLS);
    }
    return true;
}

static bool write_tiles(const struct packer *packer, struct weight_sink *sink, int32_t *columns,
                        struct error *error) {
    uint16_t tile[BSR_TILE_ELEMENTS];
    for (int64_t row = 0; row < packer->source->batch * packer->row_count; row++) {
        struct walk walk;
        for (walk_start(&walk, packer, row); walk_next(&walk);) {
            *columns++ = (int32_t)walk.column;
            if (!fill_tile(&walk, tile, error) || !sink->write(sink, tile, sizeof tile, error))
                return false;
        }
    }
    return true;
}

static int fullest_first(const void *left, const void *right) {
    const struct bsr_row *a = left;
    const struct bsr_row *b = right;
    return a->count != b->count ? b->count - a->count : a->index - b->index;
}

static bool write_weight(const struct packer *packer, struct bsr_row *rows,
                         struct weight_sink *sink, struct packed_weight *packed,
                         struct error *error) {
    size_t row_bytes = (size_t)(packed->batch * packer->row_count) * sizeof *rows;
    size_t column_bytes = (size_t)packed->tiles * sizeof(int32_t);
    packed->bytes = (uint64_t)packed->tiles * BSR_TILE_BYTES + row_bytes + column_bytes;
    if (!sink->reserve(sink, packed->bytes, error))
        return false;
    int32_t *columns = malloc(column_bytes + 1);
    if (!columns)
        return fail_no_memory(error);
    for (int64_t matrix = 0; matrix < packed->batch; matrix++)
        qsort(rows + matrix * packer->row_count, (size_t)packer->row_count, sizeof *rows,
              fullest_first);
    bool ok = write_tiles(packer, sink, columns, error) &&
              sink->write(sink, rows, row_bytes, error) &&
              sink->write(sink, columns, column_bytes, error);
    free(columns);
    return ok;
}

bool bsr_pack(const struct weight_source *source, struct weight_sink *sink,
              struct packed_weight *packed, struct error *error) {
    struct packer packer = {.source = source, .row_count = bsr_row_count(source->rows)};
    if (source->batch * packer.row_count > BSR_MAX_BLOCKS)
        return fail(error, BSK_LIMIT, "%" PRId64 " rows in all; the limit is %" PRId64,
                    source->batch * source->rows, (int64_t)BSR_MAX_BLOCKS * BSR_TILE_ROWS);
    if (!bsr_pattern_read(source, &packer.pattern, error))
        return false;
    struct bsr_row *rows = calloc((size_t)(source->batch * packer.row_count) + 1, sizeof *rows);
    bool ok = rows ? count_tiles(&packer, rows, packed, error) &&
                         write_weight(&packer, rows, sink, packed, error)
                   : fail_no_memory(error);
    free(rows);
    bsr_pattern_free(&packer.pattern);
    return ok;
}
