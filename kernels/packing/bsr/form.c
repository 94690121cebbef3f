/*
 * The times are Hopper's, with many tokens. That is where a form can lose to a dense product: with
 * few, each costs just its bytes.
 */
#include "kernels/packing/bsr/form.h"

#include "kernels/packing/tables.h"

#include <math.h>

/* Nanoseconds of a step against 256 tokens: the slower of its loads and its arithmetic. */
static const struct candidate {
    struct form form;
    int finest_alignment;
    double load_ns, load_cell_ns;
    double sum_ns, sum_cell_ns;
} candidates[] = {
    {{"64x16", COARSE_GROUP, COARSE_STRIP}, 1, 500, 4, 0, 23},
    {{"32x32", FINE_GROUP, 32}, 2, 620, 4, 470, 20},
    {{"16x16", FINE_GROUP, 16}, 1, 620, 4, 780, 38},
};

enum {
    DENSE_CELL_NS = 23,
    GROUP_NS = 500,
    /* Steps that may start at any slice are fewer, but then each load of x straddles two lines. */
    STRADDLE_PERCENT = 110,
    /* Between sparse forms, size counts too: it is memory, and the time of few tokens. */
    STORED_CELL_NS = 64,
};

/* With some hundreds of tokens cuBLASLt fills a card better: by far, if groups are tall and few. */
static bool beats_dense(const struct census *census, const struct weight_source *source) {
    int64_t groups = source->batch * ceil_div(source->rows, COARSE_GROUP);
    int64_t cells =
        groups * (COARSE_GROUP / CELL_ROWS) * ceil_div(source->cols, slice_depth(source));
    bool tall_and_few =
        census->shaping.form.group_rows == FINE_GROUP && groups <= MULTIPROCESSORS / 2;
    return census->ns + (double)groups * GROUP_NS <=
           (double)cells * DENSE_CELL_NS * (tall_and_few ? 0.56 : 0.8);
}

static double expense(const struct census *census) {
    return census->ns + (double)census->cells * STORED_CELL_NS;
}

static void count_band(const struct band *band, const struct candidate *candidate,
                       struct census *census) {
    const struct form *form = &census->shaping.form;
    double straddle = census->shaping.alignment == STEP_SLICES ? 1 : STRADDLE_PERCENT / 100.0;
    for (int top = 0; top < BAND_ROWS; top += form->group_rows) {
        struct stepper stepper = {band, census->shaping, top};
        for (struct step step; stepper_next(&stepper, &step); census->steps++) {
            int cells = step_cells(step.strips, form->strip_rows);
            census->cells += cells;
            census->ns += straddle * fmax(candidate->load_ns + cells * candidate->load_cell_ns,
                                          candidate->sum_ns + cells * candidate->sum_cell_ns);
        }
    }
}

struct survey form_survey(struct band *band) {
    const struct weight_source *source = band->pattern->source;
    struct census censuses[2 * COUNT_OF(candidates)];
    struct survey survey = {.twins = true};
    size_t count = type_is_plain(source->type) ? COUNT_OF(censuses) : 1;
    for (size_t i = 0; i < count; i++)
        censuses[i] = (struct census){
            {type_is_plain(source->type) ? candidates[i / 2].form : only_form(source->type),
             i % 2 ? candidates[i / 2].finest_alignment : STEP_SLICES}};
    while (band_next(band)) {
        survey.given += band->elements;
        survey.twins &= band_has_twins(band);
        for (size_t i = 0; i < count; i++)
            count_band(band, &candidates[i / 2], &censuses[i]);
    }
    const struct census *best = NULL;
    for (const struct census *census = censuses; census < censuses + count; census++)
        if ((source->stays_sparse || type_needs_tiles(source->type) ||
             beats_dense(census, source)) &&
            (!best || expense(census) < expense(best)))
            best = census;
    survey.best = best ? *best : (struct census){.shaping.form.dense = true};
    survey.twins &= survey.best.shaping.form.group_rows == COARSE_GROUP;
    return survey;
}
