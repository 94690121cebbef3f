/*
 * A private, checked copy of a BSR matrix's indices, through which its values are read.
 */
#pragma once

#include "kernels/packing/source.h"

enum { BSR_MAX_BLOCKS = 1 << 27 }; /* also the most block rows, over the whole batch */

struct bsr_block {
    int32_t column;
    int32_t index; /* into the values */
};

struct bsr_pattern {
    const struct weight_source *source;
    int64_t block_height, block_width;
    int64_t block_rows;       /* of one matrix */
    int32_t *offsets;         /* for every block row of every matrix, and the end */
    struct bsr_block *blocks; /* each block row's in order of column, so repeats are neighbours */
    int64_t most_repeats;     /* how often the commonest block is given */
};

/*
 * Reads each index once, so a source that changes meanwhile cannot get past the checks. Free it
 * even on failure.
 */
bool bsr_pattern_read(const struct weight_source *source, struct bsr_pattern *pattern,
                      struct error *error);
void bsr_pattern_free(struct bsr_pattern *pattern);

/* A block row's blocks. */
HOST_DEVICE struct range bsr_pattern_row(const struct bsr_pattern *pattern, int64_t matrix,
                                         int64_t row) {
    const int32_t *offset = pattern->offsets + matrix * pattern->block_rows + row;
    return (struct range){offset[0], offset[1]};
}

/* How many blocks from `first` on, and before `end`, have its column. */
HOST_DEVICE int64_t bsr_pattern_repeats(const struct bsr_pattern *pattern, int64_t first,
                                        int64_t end) {
    int64_t next = first + 1;
    while (next < end && pattern->blocks[next].column == pattern->blocks[first].column)
        next++;
    return next - first;
}
