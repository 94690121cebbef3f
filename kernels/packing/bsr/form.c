/*
 * The times are Hopper's, with many tokens. That is where a form can lose to a dense product: with
 * few, each costs just its bytes.
 */
#include "kernels/packing/bsr/form.h"

#include "kernels/packing/tables.h"

#include <math.h>

/* Nanoseconds of a K tile against 256 tokens: the slower of its loads and its arithmetic. */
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
    /* Unaligned K tiles are fewer, but each load of x then straddles two cache lines. */
    STRADDLE_PERCENT = 110,
    /* Between sparse forms, size counts too: it is memory, and the time of few tokens. */
    STORED_CELL_NS = 64,
};

/* With some hundreds of tokens cuBLASLt fills a card better: by far, if groups are tall and few. */
static bool beats_dense(const struct form_estimate *estimate, const struct weight_source *source) {
    int64_t groups = source->batch * ceil_div(source->rows, COARSE_GROUP);
    int64_t cells =
        groups * (COARSE_GROUP / CELL_ROWS) * ceil_div(source->cols, k_block_depth(source));
    bool tall_and_few =
        estimate->tiling.form.group_rows == FINE_GROUP && groups <= MULTIPROCESSORS / 2;
    return estimate->ns + (double)groups * GROUP_NS <=
           (double)cells * DENSE_CELL_NS * (tall_and_few ? 0.56 : 0.8);
}

static double total_cost(const struct form_estimate *estimate) {
    return estimate->ns + (double)estimate->cells * STORED_CELL_NS;
}

static void count_band(const struct band *band, const struct candidate *candidate,
                       struct form_estimate *estimate) {
    const struct form *form = &estimate->tiling.form;
    double straddle = estimate->tiling.alignment == K_BLOCKS ? 1 : STRADDLE_PERCENT / 100.0;
    for (int top = 0; top < BAND_ROWS; top += form->group_rows) {
        struct k_tile_iterator k_tiles = {band, estimate->tiling, top};
        for (struct k_tile k_tile; k_tile_next(&k_tiles, &k_tile); estimate->k_tiles++) {
            int cells = k_tile_cells(k_tile.strips, form->strip_rows);
            estimate->cells += cells;
            estimate->ns += straddle * fmax(candidate->load_ns + cells * candidate->load_cell_ns,
                                            candidate->sum_ns + cells * candidate->sum_cell_ns);
        }
    }
}

struct form_choice form_choose(struct band *band) {
    const struct weight_source *source = band->pattern->source;
    struct form_estimate estimates[2 * COUNT_OF(candidates)];
    struct form_choice choice = {.paired_groups = true};
    size_t count = type_is_plain(source->type) ? COUNT_OF(estimates) : 1;
    for (size_t i = 0; i < count; i++)
        estimates[i] = (struct form_estimate){
            {type_is_plain(source->type) ? candidates[i / 2].form : only_form(source->type),
             i % 2 ? candidates[i / 2].finest_alignment : K_BLOCKS}};
    while (band_next(band)) {
        choice.given += band->elements;
        choice.paired_groups &= band_has_paired_groups(band);
        for (size_t i = 0; i < count; i++)
            count_band(band, &candidates[i / 2], &estimates[i]);
    }
    const struct form_estimate *best = NULL;
    for (const struct form_estimate *estimate = estimates; estimate < estimates + count; estimate++)
        if ((source->stays_sparse || type_needs_tiles(source->type) ||
             beats_dense(estimate, source)) &&
            (!best || total_cost(estimate) < total_cost(best)))
            best = estimate;
    choice.best = best ? *best : (struct form_estimate){.tiling.form.dense = true};
    choice.paired_groups &= choice.best.tiling.form.group_rows == COARSE_GROUP;
    return choice;
}
