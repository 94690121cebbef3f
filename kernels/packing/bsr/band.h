/* Which cells a pattern touches in a band of 256 rows, and the K tiles that each form makes. */
#pragma once

#include "kernels/formats/layout.h"
#include "kernels/packing/bsr/pattern.h"

enum { BAND_ROWS = FINE_GROUP };

/* The elements across a K block. */
static inline int64_t k_block_depth(const struct weight_source *source) {
    return (int64_t)STRIP_COLS * column_elements(source->type.dtype);
}

struct band {
    const struct bsr_pattern *pattern;
    int64_t matrix, top;
    uint16_t *cells;   /* for each K block of the matrix, a bit for each row of cells */
    int32_t *k_blocks; /* those that have any, in order */
    int32_t count;
    int64_t elements; /* that the blocks cover */
};

/* It starts before the first band. Free it even on failure. */
bool band_create(const struct bsr_pattern *pattern, struct band *band, struct error *error);
void band_free(struct band *band);

/* Moves to the next band, through all matrices. After the last, it rewinds and returns false. */
bool band_next(struct band *band);

/* True if the band's two coarse groups have cells in the same K blocks. */
bool band_has_paired_groups(const struct band *band);

/* A form, and where its K tiles may start. */
struct tiling {
    struct form form;
    int alignment; /* in K blocks */
};

/* Goes through one group's K tiles. Start it with the first three members. */
struct k_tile_iterator {
    const struct band *band;
    struct tiling tiling;
    int top; /* of the group, within the band */
    int32_t next;
    struct k_tile pending;
};

/* Sets all of `k_tile` but its `offset`. */
bool k_tile_next(struct k_tile_iterator *k_tiles, struct k_tile *k_tile);
