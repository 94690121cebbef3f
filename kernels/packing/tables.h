/* The layout of a weight that lies in tiles, worked out before any element is read. */
#pragma once

#include "kernels/formats/format.h"
#include "kernels/formats/layout.h"

struct weight_tables {
    int64_t matrix_groups, group_count; /* of one matrix, and of all */
    struct k_tile *k_tiles;             /* with room after them for the other two tables */
    int32_t *k_tile_groups; /* the group of each K tile, counted over all of the matrices */
    struct group *groups;   /* in order of index, until they are finished */
};

/* The only form of any type that is not plain. Its K tiles are aligned with the block scales. */
struct form only_form(struct weight_type type);

/*
 * Once `packed` has its form and its number of K tiles. `bytes` are those of them all.
 * Free the tables even on failure.
 */
bool tables_create(const struct packed_weight *packed, int64_t bytes, struct weight_tables *tables,
                   struct error *error);
void tables_free(struct weight_tables *tables);

/* Gives a K tile the next place among the weight's elements, as the last of its group so far. */
void tables_add_k_tile(struct weight_tables *tables, struct group *group, struct k_tile k_tile,
                       struct packed_weight *packed);

/* For a dense matrix that needs tiles: each group has every K tile. Sets the form too. */
bool tables_for_dense(struct packed_weight *packed, struct weight_tables *tables,
                      struct error *error);

/* Splits the groups, and puts the other two tables after the K tiles. Returns the size of all. */
size_t tables_finish(struct weight_tables *tables, struct packed_weight *packed);
