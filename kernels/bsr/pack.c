/* Regroups a BSR matrix's blocks into the strips and steps of packed/layout.h, or fills it out. */
#include "kernels/common/pack.h"
#include "kernels/bsr/form.h"
#include "kernels/packed/cut.h"

#include <inttypes.h>
#include <stdlib.h>

struct packer {
    const struct bsr_pattern *pattern;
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
    uint32_t cell = 0;
    while (band_next(band)) {
        for (int top = 0; top < BAND_ROWS && band->top + top < packer->packed->rows;
             top += shaping.form.group_rows, group++) {
            struct stepper stepper = {band, shaping, top};
            *group = (struct group){(int32_t)(band->top + top) / shaping.form.group_rows, count};
            for (struct step step; stepper_next(&stepper, &step); group->count++) {
                step.cell = cell;
                cell += (uint32_t)step_cells(step.strips, shaping.form.strip_rows);
                packer->steps[count++] = step;
            }
            packer->packed->longest_group = max64(packer->packed->longest_group, group->count);
        }
    }
}

/* `window` has the matrix, and the group's first row. */
static bool write_step(const struct packer *packer, struct window window, struct step step,
                       struct error *error) {
    uint16_t values[COARSE_STRIP][STEP_COLS];
    uint16_t strips[STEP_BYTES / 2];
    uint16_t *strip = strips;
    window.left = step.column;
    for (uint64_t rest = step.strips; rest; rest >>= STEP_SLICES, window.top += window.rows) {
        if (rest % (1 << STEP_SLICES) &&
            !bsr_pattern_copy(packer->pattern, window, values[0], error))
            return false;
        for (int slice = 0; slice < STEP_SLICES; slice++) {
            if (!(rest >> slice & 1))
                continue;
            for (int row = 0; row < window.rows; row++)
                for (int col = 0; col < STRIP_COLS; col += 8)
                    memcpy(strip + strip_index(row, col), &values[row][slice * STRIP_COLS + col],
                           16);
            strip += window.rows * STRIP_COLS;
        }
    }
    return packer->sink->write(packer->sink, strips, (size_t)(strip - strips) * sizeof *strip,
                               error);
}

static bool write_strips(const struct packer *packer, struct error *error) {
    const struct form *form = &packer->packed->form;
    for (int64_t g = 0; g < packer->group_count; g++) {
        struct group group = packer->groups[g];
        struct window window = {g / packer->matrix_groups, (int64_t)group.index * form->group_rows,
                                0, form->strip_rows, STEP_COLS};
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
    size_t step_bytes = (size_t)packed->steps * sizeof *packer->steps;
    size_t piece_bytes = (size_t)packed->cut.pieces * sizeof *packer->pieces;
    size_t group_bytes = (size_t)packer->group_count * sizeof *packer->groups;
    packed->bytes = 2 * (uint64_t)packed->stored + step_bytes + piece_bytes + group_bytes;
    if (!sink->reserve(sink, packed->bytes, error) || !write_strips(packer, error))
        return false;
    for (int64_t first = 0; first < packer->group_count; first += packer->matrix_groups)
        qsort(packer->groups + first, (size_t)packer->matrix_groups, sizeof *packer->groups,
              fullest_first);
    cut_groups(packed, packer->groups, packer->pieces);
    return sink->write(sink, packer->steps, step_bytes, error) &&
           sink->write(sink, packer->pieces, piece_bytes, error) &&
           sink->write(sink, packer->groups, group_bytes, error);
}

static bool pack_strips(struct band *band, const struct survey *survey, struct weight_sink *sink,
                        struct packed_weight *packed, struct error *error) {
    if (survey->best.steps > MOST_GROUPS)
        return fail(error, BSK_LIMIT,
                    "the blocks need %" PRId64 " steps of %d columns; the limit is %d",
                    survey->best.steps, STEP_COLS, MOST_GROUPS);
    packed->form = survey->best.shaping.form;
    packed->steps = survey->best.steps;
    packed->stored = survey->best.stored;
    packed->twins = survey->twins;
    struct packer packer = {band->pattern, sink, packed,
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

static bool copy_pattern(const void *pattern, struct window window, uint16_t *to,
                         struct error *error) {
    return bsr_pattern_copy(pattern, window, to, error);
}

bool bsr_pack(const struct weight_source *source, struct weight_sink *sink,
              struct packed_weight *packed, struct error *error) {
    struct bsr_pattern pattern;
    struct band band;
    if (!bsr_pattern_read(source, &pattern, error))
        return false;
    bool ok = band_create(&pattern, &band, error);
    if (ok) {
        struct survey survey = form_survey(&band);
        packed->given = survey.given;
        ok = survey.best.shaping.form.dense
                 ? dense_write(copy_pattern, &pattern, sink, packed, error)
                 : pack_strips(&band, &survey, sink, packed, error);
    }
    band_free(&band);
    bsr_pattern_free(&pattern);
    return ok;
}
