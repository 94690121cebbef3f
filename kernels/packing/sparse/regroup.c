#include "kernels/packing/sparse/regroup.h"

#include "kernels/packing/sparse/form.h"
#include "kernels/packing/sparse/pairing.h"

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

static bool regroup(struct band *band, struct packed_weight *packed, struct weight_tables *tables,
                    struct error *error) {
    struct form_choice choice = form_choose(band);
    packed->given = choice.given;
    packed->form = choice.best.tiling.form;
    packed->k_tiles = choice.best.k_tiles;
    if (packed->form.dense)
        return true;
    if (!tables_create(packed, choice.best.bytes, tables, error))
        return false;
    list_k_tiles(band, choice.best.tiling, packed, tables);
    return tables_pair_groups(packed, tables, error);
}

bool sparse_regroup(struct band band, struct packed_weight *packed, struct weight_tables *tables,
                    struct error *error) {
    bool ok = band_create(&band, error) && regroup(&band, packed, tables, error);
    band_free(&band);
    return ok;
}
