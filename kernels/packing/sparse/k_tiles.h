/* The K tiles that a form makes of a band's groups. */
#pragma once

#include "kernels/packing/sparse/band.h"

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
