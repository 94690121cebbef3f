/* Where a sparse matrix has elements, in a band of 256 rows. */
#pragma once

#include "kernels/formats/layout.h"
#include "kernels/packing/sparse/mask.h"
#include "kernels/packing/sparse/pattern.h"

enum { BAND_ROWS = FINE_GROUP, BAND_CELLS = BAND_ROWS / CELL_ROWS };

/* The elements across a K block. */
static inline int64_t k_block_depth(const struct weight_source *source) {
    return (int64_t)STRIP_COLS * column_elements(source->type.dtype);
}

struct band_k_block {
    uint16_t cells;                              /* a bit for each row of cells that has any */
    uint16_t elements[BAND_ROWS / COARSE_GROUP]; /* in each coarse group */
};

/* Set its first three members, and call band_create(). */
struct band {
    const struct weight_source *source;
    const struct bsr_pattern *pattern; /* if the source is BSR */
    const struct mask *mask;           /* if it is dense */
    int64_t matrix, top;
    struct band_k_block *across; /* each K block of the matrix */
    int32_t *k_blocks;           /* those that have any elements, in order */
    int32_t count;
    int64_t elements[BAND_CELLS]; /* in each row of cells */
};

/* It starts before the first band. Free it even on failure. */
bool band_create(struct band *band, struct error *error);
void band_free(struct band *band);

/* Moves to the next band, through all matrices. After the last, it rewinds and returns false. */
bool band_next(struct band *band);

int64_t band_elements(const struct band *band);
