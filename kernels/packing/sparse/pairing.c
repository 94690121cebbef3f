#include "kernels/packing/sparse/pairing.h"

enum { K_TILES_AN_EMPTY_ONE = 12 }; /* at least. More empty ones cost what pairing saves */

/* Goes through the K tiles of a group and of its partner, by column. */
struct pair_iterator {
    const struct k_tile *next[2], *end[2];
};

static struct pair_iterator pair_of(const struct weight_tables *tables, int64_t index) {
    struct pair_iterator pair;
    for (int side = 0; side < 2; side++) {
        struct group group = tables->groups[index ^ side];
        pair.next[side] = &tables->k_tiles[group.first];
        pair.end[side] = pair.next[side] + group.count;
    }
    return pair;
}

/* Gives the group's own next K tile, which is empty if only the partner has one there. */
static bool pair_next(struct pair_iterator *pair, struct k_tile *own) {
    *own = (struct k_tile){.column = INT32_MAX};
    for (int side = 0; side < 2; side++)
        if (pair->next[side] < pair->end[side] && pair->next[side]->column < own->column)
            own->column = pair->next[side]->column;
    if (pair->next[0] < pair->end[0] && pair->next[0]->column == own->column)
        *own = *pair->next[0]++;
    if (pair->next[1] < pair->end[1] && pair->next[1]->column == own->column)
        pair->next[1]++;
    return own->column < INT32_MAX;
}

static int64_t count_paired_k_tiles(const struct weight_tables *tables) {
    int64_t count = 0;
    for (int64_t even = 0; even < tables->group_count; even += 2) {
        struct pair_iterator pair = pair_of(tables, even);
        for (struct k_tile k_tile; pair_next(&pair, &k_tile);)
            count += 2;
    }
    return count;
}

static void list_paired_k_tiles(const struct weight_tables *from, struct weight_tables *to,
                                struct packed_weight *packed) {
    int32_t listed = 0;
    packed->k_tiles_at = 0;
    packed->stored = 0;
    for (int64_t i = 0; i < from->group_count; i++) {
        struct pair_iterator pair = pair_of(from, i);
        to->groups[i] = (struct group){from->groups[i].index, listed};
        for (struct k_tile k_tile; pair_next(&pair, &k_tile); listed++)
            tables_add_k_tile(to, &to->groups[i], k_tile, packed);
    }
}

bool tables_pair_groups(struct packed_weight *packed, struct weight_tables *tables,
                        struct error *error) {
    if (tables->matrix_groups % 2 || packed->form.scattered == COO)
        return true;
    int64_t k_tiles = count_paired_k_tiles(tables);
    int64_t most_empty = packed->form.group_rows == FINE_GROUP ? k_tiles / K_TILES_AN_EMPTY_ONE : 0;
    packed->paired_groups = k_tiles - packed->k_tiles <= most_empty;
    if (!packed->paired_groups || k_tiles == packed->k_tiles)
        return true;

    struct weight_tables unpaired = *tables;
    *tables = (struct weight_tables){0};
    packed->k_tiles = k_tiles;
    bool ok = tables_create(packed, (int64_t)packed->k_tiles_at, tables, error);
    if (ok)
        list_paired_k_tiles(&unpaired, tables, packed);
    tables_free(&unpaired);
    return ok;
}
