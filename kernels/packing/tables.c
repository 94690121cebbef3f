#include "kernels/packing/tables.h"

#include "kernels/formats/tile.h"
#include "kernels/packing/split_k.h"

#include <inttypes.h>
#include <stdlib.h>

struct form only_form(struct weight_type type) {
    static const struct form forms[2][2] = {{{"128x64"}, {"64x32"}},
                                            {{"128x64 2:4"}, {"128x128 2:4"}}};
    struct form form = forms[type.two_of_four][dtype_is_8_bit(type.dtype)];
    form.group_rows = COARSE_GROUP;
    form.strip_rows = COARSE_STRIP;
    return form;
}

bool tables_create(const struct packed_weight *packed, int64_t bytes, struct weight_tables *tables,
                   struct error *error) {
    if (packed->k_tiles > MOST_GROUPS)
        return fail(error, BSK_LIMIT,
                    "the blocks need %" PRId64 " steps of %d columns; the limit is %d",
                    packed->k_tiles, k_tile_depth(packed->type.dtype), MOST_GROUPS);
    if (bytes / K_TILE_UNIT > UINT32_MAX)
        return fail(error, BSK_LIMIT,
                    "the weight's tiles need %" PRId64
                    " GiB; one weight's must take less than %d GiB",
                    bytes >> 30, 4 * K_TILE_UNIT);
    tables->matrix_groups = ceil_div(packed->rows, packed->form.group_rows);
    tables->group_count = packed->batch * tables->matrix_groups;
    size_t k_tiles = (size_t)packed->k_tiles;
    size_t groups = (size_t)tables->group_count;
    tables->k_tiles = calloc(1, k_tiles * sizeof(struct k_tile) +
                                    (groups + MOST_SPLIT_K_CHUNKS) * sizeof(struct k_chunk) +
                                    groups * sizeof(struct group));
    tables->k_tile_groups = calloc(k_tiles + 1, sizeof *tables->k_tile_groups);
    tables->groups = calloc(groups + 1, sizeof *tables->groups);
    return (tables->k_tiles && tables->k_tile_groups && tables->groups) || fail_no_memory(error);
}

void tables_free(struct weight_tables *tables) {
    free(tables->k_tiles);
    free(tables->k_tile_groups);
    free(tables->groups);
}

void tables_add_k_tile(struct weight_tables *tables, struct group *group, struct k_tile k_tile,
                       struct packed_weight *packed) {
    k_tile.offset = (uint32_t)(packed->k_tiles_at / K_TILE_UNIT);
    tables->k_tile_groups[group->first + group->count] = (int32_t)(group - tables->groups);
    tables->k_tiles[group->first + group->count++] = k_tile;
    int bytes = k_tile_bytes(packed->type, &packed->form, k_tile.strips);
    packed->k_tiles_at += (uint64_t)bytes;
    packed->stored += k_tile_elements(packed->type, &packed->form, k_tile.strips);
    if (packed->form.scattered)
        packed->largest_k_tile = (int32_t)max64(packed->largest_k_tile, bytes);
    packed->longest_group = max64(packed->longest_group, group->count);
}

bool tables_for_dense(struct packed_weight *packed, struct weight_tables *tables,
                      struct error *error) {
    int64_t groups = ceil_div(packed->rows, COARSE_GROUP);
    int64_t k_tiles = ceil_div(packed->cols, k_tile_depth(packed->type.dtype));
    packed->form = only_form(packed->type);
    packed->k_tiles = packed->batch * groups * k_tiles;
    packed->paired_groups = groups % 2 == 0;
    int64_t bytes = min64(packed->k_tiles, MOST_GROUPS) * 2 * packed->tile_bytes;
    if (!tables_create(packed, bytes, tables, error))
        return false;
    for (int64_t g = 0; g < tables->group_count; g++) {
        tables->groups[g] = (struct group){(int32_t)(g % groups), (int32_t)(g * k_tiles)};
        for (int32_t i = 0; i < k_tiles; i++)
            tables_add_k_tile(tables, &tables->groups[g],
                              (struct k_tile){WHOLE_K_TILE, .column = i * K_TILE_COLS}, packed);
    }
    return true;
}

static int fullest_first(const void *left, const void *right) {
    const struct group *a = left;
    const struct group *b = right;
    return a->count != b->count ? b->count - a->count : a->index - b->index;
}

size_t tables_finish(struct weight_tables *tables, struct packed_weight *packed) {
    for (int64_t first = 0; first < tables->group_count; first += tables->matrix_groups)
        qsort(tables->groups + first, (size_t)tables->matrix_groups, sizeof *tables->groups,
              fullest_first);
    struct k_chunk *k_chunks = (struct k_chunk *)(tables->k_tiles + packed->k_tiles);
    packed->split_k = split_k_for(packed, tables->groups, k_chunks);
    char *end = mempcpy(k_chunks + packed->split_k.k_chunks, tables->groups,
                        (size_t)tables->group_count * sizeof *tables->groups);
    return (size_t)(end - (char *)tables->k_tiles);
}
