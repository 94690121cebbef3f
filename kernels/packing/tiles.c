#include "kernels/packing/tiles.h"

#include "kernels/formats/tile.h"
#include "kernels/packing/split_k.h"

#include <stdlib.h>

struct packer {
    const struct converter *converter;
    struct weight_sink *sink;
    struct packed_weight *packed;
    const struct weight_tables *tables;
};

/* `window` has the matrix, and the group's first row. */
static bool write_k_tile(const struct packer *packer, struct window window, struct k_tile k_tile,
                         struct error *error) {
    struct weight_type type = packer->packed->type;
    element elements[TILE_ELEMENTS];
    uint8_t bytes[K_TILE_BYTES];
    size_t used = 0;
    window.left = (int64_t)k_tile.column * column_elements(type.dtype);
    for (uint64_t rest = k_tile.strips; rest; rest >>= K_BLOCKS, window.top += window.rows) {
        struct tile tile = tile_of(type, (int)window.rows, rest);
        if (!tile.k_blocks)
            continue;
        if (!converter_copy(packer->converter, window, elements, error))
            return false;
        tile_write(tile, elements, bytes + used);
        used += (size_t)tile_bytes(tile);
    }
    return packer->sink->write(packer->sink, bytes, used, error);
}

static bool write_strips(const struct packer *packer, struct error *error) {
    const struct weight_tables *tables = packer->tables;
    const struct form *form = &packer->packed->form;
    for (int64_t g = 0; g < tables->group_count; g++) {
        struct group group = tables->groups[g];
        struct window window = {g / tables->matrix_groups, (int64_t)group.index * form->group_rows,
                                0, form->strip_rows, k_tile_depth(packer->packed->type.dtype)};
        for (int32_t i = group.first; i < group.first + group.count; i++)
            if (!write_k_tile(packer, window, tables->k_tiles[i], error))
                return false;
    }
    return true;
}

static int fullest_first(const void *left, const void *right) {
    const struct group *a = left;
    const struct group *b = right;
    return a->count != b->count ? b->count - a->count : a->index - b->index;
}

bool tiles_pack(const struct converter *converter, const struct weight_tables *tables,
                struct weight_sink *sink, struct packed_weight *packed, struct error *error) {
    packed->split_k = split_k_for(packed, tables->groups, NULL);
    size_t list_bytes = (size_t)packed->k_tiles * sizeof *tables->k_tiles;
    size_t k_chunk_bytes = (size_t)packed->split_k.k_chunks * sizeof *tables->k_chunks;
    size_t group_bytes = (size_t)tables->group_count * sizeof *tables->groups;
    if (!sink_reserve(sink, list_bytes + k_chunk_bytes + group_bytes, packed, error) ||
        !write_strips(&(struct packer){converter, sink, packed, tables}, error))
        return false;
    for (int64_t first = 0; first < tables->group_count; first += tables->matrix_groups)
        qsort(tables->groups + first, (size_t)tables->matrix_groups, sizeof *tables->groups,
              fullest_first);
    split_k_for(packed, tables->groups, tables->k_chunks);
    return sink->write(sink, tables->k_tiles, list_bytes, error) &&
           sink->write(sink, tables->k_chunks, k_chunk_bytes, error) &&
           sink->write(sink, tables->groups, group_bytes, error);
}
