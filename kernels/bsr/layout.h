/*
 * A packed block-sparse weight, and the order in which its product is computed.
 *
 * Blocks of any shape are regrouped into tiles of 128 rows by 64 columns, with zeros where a tile
 * is only partly covered. Each tile is stored just as it lies in shared memory, so one bulk copy
 * loads it. After the tiles come each matrix's rows of tiles, fullest first, then each tile's
 * column.
 */
#pragma once

#include "kernels/kernels.h"

enum {
    BSR_TILE_ROWS = 128,
    BSR_TILE_COLS = 64,
    BSR_TILE_ELEMENTS = BSR_TILE_ROWS * BSR_TILE_COLS,
    BSR_TILE_BYTES = 2 * BSR_TILE_ELEMENTS,
    BSR_PART_TOKENS = 512,
};

/* The 128-byte swizzle: a row's eight 16-byte chunks are permuted by the row's number. */
HOST_DEVICE int bsr_tile_index(int row, int col) {
    return row * BSR_TILE_COLS + (col ^ row % 8 * 8);
}

struct bsr_row {
    int32_t index;        /* its features start at 128 times this */
    int32_t first, count; /* its tiles */
};

HOST_DEVICE int64_t bsr_row_count(int64_t rows) {
    return ceil_div(rows, BSR_TILE_ROWS);
}

/*
 * A part is one row of tiles against 512 tokens. Parts are numbered so that those that run at the
 * same time share their operands in L2, and the heaviest come first: by matrix, then by group of
 * rows, then by tokens, then by row.
 */
struct bsr_plan {
    const char *tiles;
    const struct bsr_row *rows;
    const int32_t *columns;
    int32_t row_count;    /* of one matrix */
    int32_t group_rows;   /* of one group; the last may have fewer */
    int32_t token_blocks; /* of one matrix */
    int32_t wave_blocks;  /* about how many of them run at the same time; a power of two */
    bool shared;          /* one matrix serves the whole batch */
};

#ifdef __cplusplus
extern "C"
#endif
    struct bsr_plan
    bsr_plan_for(const struct gemm *gemm);

struct bsr_part {
    struct bsr_row row;
    uint16_t batch, token_block;
};

HOST_DEVICE struct bsr_part bsr_part_at(const struct bsr_plan *plan, uint32_t index) {
    uint32_t matrix_parts = (uint32_t)(plan->row_count * plan->token_blocks);
    uint32_t group_parts = (uint32_t)(plan->group_rows * plan->token_blocks);
    uint32_t batch = index / matrix_parts;
    uint32_t first_row = index % matrix_parts / group_parts * (uint32_t)plan->group_rows;
    uint32_t in_group = index % matrix_parts % group_parts;
    uint32_t rows = (uint32_t)min64(plan->group_rows, plan->row_count - (int32_t)first_row);
    uint32_t matrix_row = plan->shared ? 0 : batch * (uint32_t)plan->row_count;
    struct bsr_part part = {plan->rows[matrix_row + first_row + in_group % rows], (uint16_t)batch,
                            (uint16_t)(in_group / rows)};
    return part;
}
