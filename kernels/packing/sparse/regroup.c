#include "kernels/packing/sparse/regroup.h"

#include "kernels/packing/sparse/form.h"

static void list_k_tiles(struct band *band, struct tiling tiling, struct packed_weight *packed,
                         struct weight_tables *tables) {
    struct group *group = tables->groups;
    int32_t listed = 0;
    while (band_next(band)) {
        for (int top = 0; top < BAND_ROWS && band->top + top < packed->rows;
             top += tiling.form.group_rows, group++) {
            struct k_tile_iterator k_tiles = {band, tiling, top};
            *group = (struct group){(int32_t)(band->top + top) / tiling.form.group_rows, listed};
            for (struct k_tile k_tile; k_tile_next(&k_tiles, &k_tile); listed++)
                tables_add_k_tile(tables, group, k_tile, packed);
        }
    }
}

/* Groups with elements in the same K blocks may still divide a full K tile differently. */
static bool bitmap_groups_are_paired(const struct weight_tables *tables) {
    bool are_paired = tables->matrix_groups % 2 == 0;
    for (int64_t even = 0; are_paired && even < tables->group_count; even += 2) {
        struct group group = tables->groups[even];
        const struct k_tile *k_tiles = &tables->k_tiles[group.first];
        are_paired = group.count == tables->groups[even + 1].count;
        for (int32_t i = 0; are_paired && i < group.count; i++)
            are_paired = k_tiles[i].column == k_tiles[group.count + i].column;
    }
    return are_paired;
}

static bool regroup(struct band *band, struct packed_weight *packed, struct weight_tables *tables,
                    struct error *error) {
    struct form_choice choice = form_choose(band);
    packed->given = choice.given;
    packed->form = choice.best.tiling.form;
    packed->k_tiles = choice.best.k_tiles;
    packed->paired_groups = choice.paired_groups;
    if (packed->form.dense)
        return true;
    if (!tables_create(packed, choice.best.bytes, tables, error))
        return false;
    list_k_tiles(band, choice.best.tiling, packed, tables);
    if (packed->form.scattered)
        packed->paired_groups =
            packed->form.scattered == BITMAP && bitmap_groups_are_paired(tables);
    return true;
}

bool sparse_regroup(struct band band, struct packed_weight *packed, struct weight_tables *tables,
                    struct error *error) {
    bool ok = band_create(&band, error) && regroup(&band, packed, tables, error);
    band_free(&band);
    return ok;
}
