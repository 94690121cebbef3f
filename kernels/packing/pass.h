/*
 * A pass over a weight's elements, as the host and the kernels both take it. The fill writes them.
 * If they are to be quantised or have groups, a scan first finds what each row's scale follows
 * from.
 *
 * A pass is divided into parts, each of which has at most K_TILE_BYTES of the weight: a K tile, or
 * consecutive runs of the dense form. A part's runs are numbered row by row.
 *
 * A client can write the values and the weight at any time, so no index comes from either.
 */
#pragma once

#include "kernels/formats/strips.h"
#include "kernels/packing/bad_values.h"
#include "kernels/packing/plan.h"

struct pack_pass {
    bool scans; /* or it fills */
    bool checks_2_4;

    /* The source. */
    int32_t rows, cols;
    struct matrix values, block_scales, zero_points;
    int32_t block_scale_rows; /* that share one */
    bool is_bsr;
    struct bsr_pattern pattern;

    /* The layout. */
    struct weight_type type;
    int64_t parts;
    int64_t dense_rows; /* over all of the matrices */
    int32_t dense_cols; /* with their padding */
    int32_t group_rows, strip_rows, matrix_groups;
    int32_t tile_bytes;           /* 0 unless the tiles are whole */
    const struct k_tile *k_tiles; /* NULL for the dense form */
    const int32_t *k_tile_groups;

    bool quantises;
    float largest_code; /* the format's */
    struct extent
        *extents; /* of each row's values, or of its groups' scales. They start as zeros */
    struct bad_values *bad;
    uint8_t *weight; /* for a job alone */
};

/* The first pass, over the plan's own memory. The caller sets its last three members. */
struct pack_pass pack_pass_first(const struct pack_plan *plan);

/* Turns the scan into the fill. */
static inline void pack_pass_end_scan(struct pack_pass *pass) {
    pass->scans = pass->checks_2_4 = false;
}

struct pack_part {
    uint64_t at; /* in the weight */
    int bytes, runs;
    int64_t row;     /* its first, counted over all of the matrices if the form is dense */
    int32_t matrix;  /* of a K tile */
    int32_t col;     /* its first */
    uint64_t strips; /* of a K tile */
};

/* The runs of a whole part. A K tile of a fine group has more, but stores no more. */
HOST_DEVICE int pack_part_runs(const struct pack_pass *pass) {
    return COARSE_GROUP * k_tile_depth(pass->type.dtype) / QUANTISED_RUN;
}

HOST_DEVICE int32_t dense_row_runs(const struct pack_pass *pass) {
    return (pass->dense_cols + QUANTISED_RUN - 1) / QUANTISED_RUN;
}

/* Where a run of the dense form starts. A row's last run may be half as long as the others. */
HOST_DEVICE uint64_t dense_run_at(const struct pack_pass *pass, int64_t row, int64_t col) {
    return (uint64_t)((row * pass->dense_cols + col) * dtype_size(pass->type.dtype));
}

HOST_DEVICE struct pack_part dense_part(const struct pack_pass *pass, int64_t index) {
    int64_t across = dense_row_runs(pass);
    int64_t first = index * pack_part_runs(pass);
    int64_t end = min64(first + pack_part_runs(pass), pass->dense_rows * across);
    int64_t col = first % across * QUANTISED_RUN;
    uint64_t at = dense_run_at(pass, first / across, col);
    uint64_t end_at = dense_run_at(pass, end / across, end % across * QUANTISED_RUN);
    return (struct pack_part){at, (int)(end_at - at), (int)(end - first), first / across,
                              0,  (int32_t)col};
}

HOST_DEVICE int tiles_bytes(const struct pack_pass *pass, uint64_t strips, int tiles) {
    return first_tiles_bytes(pass->tile_bytes, pass->strip_rows, strips, tiles);
}

HOST_DEVICE struct pack_part pack_part_of(const struct pack_pass *pass, int64_t index) {
    if (!pass->k_tiles)
        return dense_part(pass, index);
    struct k_tile k_tile = pass->k_tiles[index];
    int32_t group = pass->k_tile_groups[index];
    return (struct pack_part){k_tile_at(k_tile),
                              tiles_bytes(pass, k_tile.strips, pass->group_rows / pass->strip_rows),
                              pass->group_rows / COARSE_GROUP * pack_part_runs(pass),
                              (int64_t)(group % pass->matrix_groups) * pass->group_rows,
                              group / pass->matrix_groups,
                              k_tile.column * column_elements(pass->type.dtype),
                              k_tile.strips};
}
