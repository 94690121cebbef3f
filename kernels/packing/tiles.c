#include "kernels/packing/tiles.h"

#include "kernels/formats/tile.h"
#include "kernels/packing/cut.h"

#include <stdlib.h>

struct packer {
    const struct converter *converter;
    struct weight_sink *sink;
    struct packed_weight *packed;
    const struct weight_tables *tables;
};

/* `window` has the matrix, and the group's first row. */
static bool write_step(const struct packer *packer, struct window window, struct step step,
                       struct error *error) {
    struct weight_type type = packer->packed->type;
    element elements[TILE_ELEMENTS];
    uint8_t bytes[STEP_BYTES];
    size_t used = 0;
    window.left = (int64_t)step.column * column_elements(type.dtype);
    for (uint64_t rest = step.strips; rest; rest >>= STEP_SLICES, window.top += window.rows) {
        struct tile tile = tile_of(type, (int)window.rows, rest);
        if (!tile.slices)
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
                                0, form->strip_rows, step_depth(packer->packed->type.dtype)};
        for (int32_t i = group.first; i < group.first + group.count; i++)
            if (!write_step(packer, window, tables->steps[i], error))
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
    packed->cut = cut_groups(packed, tables->groups, NULL);
    size_t list_bytes = (size_t)packed->steps * sizeof *tables->steps;
    size_t piece_bytes = (size_t)packed->cut.pieces * sizeof *tables->pieces;
    size_t group_bytes = (size_t)tables->group_count * sizeof *tables->groups;
    if (!sink_reserve(sink, list_bytes + piece_bytes + group_bytes, packed, error) ||
        !write_strips(&(struct packer){converter, sink, packed, tables}, error))
        return false;
    for (int64_t first = 0; first < tables->group_count; first += tables->matrix_groups)
        qsort(tables->groups + first, (size_t)tables->matrix_groups, sizeof *tables->groups,
              fullest_first);
    cut_groups(packed, tables->groups, tables->pieces);
    return sink->write(sink, tables->steps, list_bytes, error) &&
           sink->write(sink, tables->pieces, piece_bytes, error) &&
           sink->write(sink, tables->groups, group_bytes, error);
}
