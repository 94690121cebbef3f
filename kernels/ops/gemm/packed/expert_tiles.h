/*
 * The tiles of a grouped product, whose rows of x and y are sorted by expert. Only the device knows
 * how many rows each expert has, so an earlier kernel lists the tiles.
 *
 * A GEMM kernel reads the list as it starts, without waiting for the kernel before it. So the
 * kernel that writes the list must have ended by the time that the GEMM may start.
 */
#pragma once

#include <stdint.h>

enum {
    BAND_TILES = 8, /* at most */
    MOST_TILE_TOKENS = 256,
};

/*
 * Consecutive tiles of one expert. They take turns at each group of its rows, so they share that
 * in L2. Each tile's entry in the list is its band; those past the last tile are zeros.
 */
struct __attribute__((aligned(16))) expert_band {
    int32_t expert, first_tile;
    int32_t first_token, end_token;
};

struct expert_tiles {
    struct expert_band *bands;   /* NULL unless the product is grouped */
    int32_t *count;              /* of the tiles */
    int32_t most;                /* that there can be */
    int32_t tokens;              /* of a tile, or fewer at the end of a band */
    int32_t first_group, groups; /* of each expert's rows: those that are to be multiplied */
};
