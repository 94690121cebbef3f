#include "kernels/packing/tables.h"

#include "kernels/formats/tile.h"

#include <inttypes.h>
#include <stdlib.h>

struct form only_form(struct weight_type type) {
    static const char *const names[2][2] = {{"128x64", "64x32"}, {"128x64 2:4", "128x128 2:4"}};
    return (struct form){names[type.two_of_four][dtype_is_8_bit(type.dtype)], COARSE_GROUP,
                         COARSE_STRIP};
}

bool tables_create(const struct packed_weight *packed, struct weight_tables *tables,
                   struct error *error) {
    if (packed->steps > MOST_GROUPS)
        return fail(error, BSK_LIMIT,
                    "the blocks need %" PRId64 " steps of %d columns; the limit is %d",
                    packed->steps, step_depth(packed->type.dtype), MOST_GROUPS);
    tables->matrix_groups = ceil_div(packed->rows, packed->form.group_rows);
    tables->group_count = packed->batch * tables->matrix_groups;
    tables->steps = calloc((size_t)packed->steps + 1, sizeof *tables->steps);
    tables->groups = calloc((size_t)tables->group_count + 1, sizeof *tables->groups);
    tables->pieces =
        calloc((size_t)tables->group_count + MOST_SPLIT_PIECES, sizeof *tables->pieces);
    return (tables->steps && tables->groups && tables->pieces) || fail_no_memory(error);
}

void tables_free(struct weight_tables *tables) {
    free(tables->steps);
    free(tables->groups);
    free(tables->pieces);
}

void tables_add_step(struct weight_tables *tables, struct group *group, struct step step,
                     struct packed_weight *packed) {
    step.cell = (uint32_t)(packed->steps_at / CELL_BYTES);
    tables->steps[group->first + group->count++] = step;
    packed->steps_at += (uint64_t)step_bytes(packed->type, packed->form.strip_rows, step.strips);
    packed->stored += (int64_t)step_cells(step.strips, packed->form.strip_rows) * CELL_ROWS *
                      STRIP_COLS * column_elements(packed->type.dtype);
    packed->longest_group = max64(packed->longest_group, group->count);
}

bool tables_for_dense(struct packed_weight *packed, struct weight_tables *tables,
                      struct error *error) {
    int64_t groups = ceil_div(packed->rows, COARSE_GROUP);
    int64_t steps = ceil_div(packed->cols, step_depth(packed->type.dtype));
    packed->form = only_form(packed->type);
    packed->steps = packed->batch * groups * steps;
    packed->twins = groups % 2 == 0;
    if (!tables_create(packed, tables, error))
        return false;
    for (int64_t g = 0; g < tables->group_count; g++) {
        tables->groups[g] = (struct group){(int32_t)(g % groups), (int32_t)(g * steps)};
        for (int32_t i = 0; i < steps; i++)
            tables_add_step(tables, &tables->groups[g],
                            (struct step){WHOLE_STEP, .column = i * STEP_COLS}, packed);
    }
    return true;
}
