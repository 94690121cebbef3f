/* Regroups a pattern's blocks into the strips and steps of packed/layout.h, or fills it out. */
#include "kernels/common/pack.h"
#include "kernels/bsr/form.h"
#include "kernels/formats/tile.h"
#include "kernels/packed/cut.h"

#include <inttypes.h>
#include <stdlib.h>

struct packer {
    const struct converter *converter;
    struct weight_sink *sink;
    struct packed_weight *packed;
    int64_t matrix_groups, group_count;
    struct step *steps;
    struct group *groups; /* in order of index, until the strips are written */
    struct piece *pieces;
};

static void list_steps(const struct packer *packer, struct band *band, struct shaping shaping) {
    struct group *group = packer->groups;
    int32_t count = 0;
    struct packed_weight *packed = packer->packed;

    while (band_next(band)) {
        for (int top = 0; top < BAND_ROWS && band->top + top < packed->rows;
             top += shaping.form.group_rows, group++) {
            struct stepper stepper = {band, shaping, top};
            *group = (struct group){(int32_t)(band->top + top) / shaping.form.group_rows, count};
            for (struct step step; stepper_next(&stepper, &step); group->count++) {
                step.cell = (uint32_t)(packed->steps_at / CELL_BYTES);
                packed->steps_at +=
                    (uint64_t)step_bytes(packed->format, shaping.form.strip_rows, step.strips);
                packer->steps[count++] = step;
            }
            packed->longest_group = max64(packed->longest_group, group->count);
        }
    }
}

/* `window` has the matrix, and the group's first row. */
static bool write_step(const struct packer *packer, struct window window, struct step step,
                       struct error *error) {
    struct format format = packer->packed->format;
    element elements[TILE_ELEMENTS];
    uint8_t bytes[STEP_BYTES];
    size_t used = 0;
    window.left = (int64_t)step.column * column_elements(format.dtype);
    for (uint64_t rest = step.strips; rest; rest >>= STEP_SLICES, window.top += window.rows) {
        struct tile tile = tile_of(format, (int)window.rows, rest);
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
    const struct form *form = &packer->packed->form;
    for (int64_t g = 0; g < packer->group_count; g++) {
        struct group group = packer->groups[g];
        struct window window = {g / packer->matrix_groups, (int64_t)group.index * form->group_rows,
                                0, form->strip_rows, step_depth(packer->packed->format.dtype)};
        for (int32_t i = group.first; i < group.first + group.count; i++)
            if (!write_step(packer, window, packer->steps[i], error))
                return false;
    }
    return true;
}

static int fullest_first(const void *left, const void *right) {
    const struct group *a = left;
    const struct group *b = right;
    return a->count != b->count ? b->count - a->count : a->index - b->index;
}

static bool write_weight(const struct packer *packer, struct error *error) {
    struct packed_weight *packed = packer->packed;
    struct weight_sink *sink = packer->sink;
    packed->cut = cut_groups(packed, packer->groups, NULL);
    size_t list_bytes = (size_t)packed->steps * sizeof *packer->steps;
    size_t piece_bytes = (size_t)packed->cut.pieces * sizeof *packer->pieces;
    size_t group_bytes = (size_t)packer->group_count * sizeof *packer->groups;
    if (!pack_reserve(sink, list_bytes + piece_bytes + group_bytes, packed, error) ||
        !write_strips(packer, error))
        return false;
    for (int64_t first = 0; first < packer->group_count; first += packer->matrix_groups)
        qsort(packer->groups + first, (size_t)packer->matrix_groups, sizeof *packer->groups,
              fullest_first);
    cut_groups(packed, packer->groups, packer->pieces);
    return sink->write(sink, packer->steps, list_bytes, error) &&
           sink->write(sink, packer->pieces, piece_bytes, error) &&
           sink->write(sink, packer->groups, group_bytes, error);
}

static bool pack_strips(const struct converter *converter, struct band *band,
                        const struct survey *survey, struct weight_sink *sink,
                        struct packed_weight *packed, struct error *error) {
    if (survey->best.steps > MOST_GROUPS)
        return fail(error, BSK_LIMIT,
                    "the blocks need %" PRId64 " steps of %d columns; the limit is %d",
                    survey->best.steps, step_depth(packed->format.dtype), MOST_GROUPS);
    packed->form = survey->best.shaping.form;
    packed->steps = survey->best.steps;
    packed->stored =
        survey->best.cells * CELL_ROWS * STRIP_COLS * column_elements(packed->format.dtype);
    packed->twins = survey->twins;
    struct packer packer = {converter, sink, packed,
                            ceil_div(packed->rows, packed->form.group_rows)};
    packer.group_count = packed->batch * packer.matrix_groups;
    packer.steps = calloc((size_t)packed->steps + 1, sizeof *packer.steps);
    packer.groups = calloc((size_t)packer.group_count + 1, sizeof *packer.groups);
    packer.pieces = calloc((size_t)packer.group_count + MOST_SPLIT_PIECES, sizeof *packer.pieces);
    bool ok = (packer.steps && packer.groups && packer.pieces) || fail_no_memory(error);
    if (ok)
        list_steps(&packer, band, survey->best.shaping);
    ok = ok && write_weight(&packer, error);
    free(packer.steps);
    free(packer.groups);
    free(packer.pieces);
    return ok;
}

bool pattern_pack(const struct converter *converter, struct weight_sink *sink,
                  struct packed_weight *packed, struct error *error) {
    struct band band;
    bool ok = band_create(converter->pattern, &band, error);
    if (ok) {
        struct survey survey = form_survey(&band);
        packed->given = survey.given;
        ok = survey.best.shaping.form.dense
                 ? dense_pack(converter, sink, packed, error)
                 : pack_strips(converter, &band, &survey, sink, packed, error);
    }
    band_free(&band);
    return ok;
}
