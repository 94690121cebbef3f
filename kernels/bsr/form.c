/*
 * The times are Hopper's, with many tokens. That is where a form can lose to a dense product: with
 * few, each costs just its bytes.
 */
#include "kernels/bsr/form.h"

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

/*
 * The share of the dense time that a sparse form must promise. With some hundreds of tokens
 * cuBLASLt fills a card better, and by far if the groups are tall and few.
 */
static double worthwhile(const struct form *form, int64_t rows) {
    return form->group_rows == FINE_GROUP && rows <= MULTIPROCESSORS / 4 * FINE_GROUP ? 0.56 : 0.8;
}

static double expense(const struct census *census) {
    return census->ns + (double)census->stored * 2 / CELL_BYTES * STORED_CELL_NS;
}

static void count_band(const struct band *band, const struct candidate *candidate,
                       struct census *census) {
    const struct form *form = &candidate->form;
    double straddle = census->shaping.alignment == STEP_SLICES ? 1 : STRADDLE_PERCENT / 100.0;
    for (int top = 0; top < BAND_ROWS; top += form->group_rows) {
        struct stepper stepper = {band, census->shaping, top};
        for (struct step step; stepper_next(&stepper, &step); census->steps++) {
            int cells = step_cells(step.strips, form->strip_rows);
            census->stored += cells * CELL_BYTES / 2;
            census->ns += straddle * fmax(candidate->load_ns + cells * candidate->load_cell_ns,
                                          candidate->sum_ns + cells * candidate->sum_cell_ns);
        }
    }
}

struct survey form_survey(struct band *band) {
    const struct weight_source *source = band->pattern->source;
    struct census censuses[2 * COUNT_OF(candidates)];
    struct survey survey = {.twins = true};
    for (size_t i = 0; i < COUNT_OF(censuses); i++)
        censuses[i] = (struct census){
            {candidates[i / 2].form, i % 2 ? candidates[i / 2].finest_alignment : STEP_SLICES}};
    while (band_next(band)) {
        survey.given += band->elements;
        survey.twins &= band_has_twins(band);
        for (size_t i = 0; i < COUNT_OF(censuses); i++)
            count_band(band, &candidates[i / 2], &censuses[i]);
    }
    int64_t rows = source->batch * round_up(source->rows, COARSE_GROUP);
    double dense_ns =
        (double)(rows / CELL_ROWS) * (double)ceil_div(source->cols, STRIP_COLS) * DENSE_CELL_NS;
    survey.dense_is_better = true;
    for (size_t i = 0; i < COUNT_OF(censuses); i++) {
        const struct census *census = &censuses[i];
        bool loses =
            !source->stays_sparse && census->ns + (double)(rows / COARSE_GROUP) * GROUP_NS >
                                         dense_ns * worthwhile(&census->shaping.form, rows);
        if (i == 0 || loses < survey.dense_is_better ||
            (loses == survey.dense_is_better && expense(census) < expense(&survey.best))) {
            survey.best = *census;
            survey.dense_is_better = loses;
        }
    }

    survey.twins &= survey.best.shaping.form.group_rows == COARSE_GROUP;
    return survey;
}
