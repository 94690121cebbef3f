/* A private, checked copy of a BSR matrix's indices. */
#pragma once

#include "kernels/kernels.h"

enum { BSR_MAX_BLOCKS = 1 << 27 }; /* also the most block rows, over the whole batch */

struct bsr_block {
    int32_t column;
    int32_t index; /* into the values */
};

struct bsr_pattern {
    int64_t block_height, block_width;
    int64_t block_rows;       /* of one matrix */
    int32_t *offsets;         /* for every block row of every matrix, and the end */
    struct bsr_block *blocks; /* each block row's in order of column, so repeats are neighbours */
};

/* Reads each index once, so a source that changes meanwhile cannot get past the checks. */
bool bsr_pattern_read(const struct weight_source *source, struct bsr_pattern *pattern,
                      struct error *error);
void bsr_pattern_free(struct bsr_pattern *pattern);
