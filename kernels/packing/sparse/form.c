/*
 * The times are Hopper's, with many tokens. That is where a form can lose to a dense product: with
 * few, most cost just their bytes. All are fitted to measured times.
 */
#include "kernels/packing/sparse/form.h"

#include "kernels/formats/tile.h"
#include "kernels/packing/tables.h"

#include <math.h>

/*
 * Nanoseconds of a K tile against 256 tokens: the slower of its loads and its arithmetic. Each has
 * a fixed part, and a part for as many bytes as a cell has.
 */
static const struct candidate {
    struct form form;
    int finest_alignment;
    double load_ns, load_cell_ns;
    double sum_ns, sum_cell_ns;
    double least_cells; /* with few tokens, it takes as long as loading this many */
} candidates[] = {
    {{"64x16", COARSE_GROUP, COARSE_STRIP}, 1, 500, 4, 0, 23},
    {{"32x32", FINE_GROUP, 32}, 2, 620, 4, 470, 20},
    {{"16x16", FINE_GROUP, 16}, 1, 620, 4, 480, 38},
    {{"bitmap", COARSE_GROUP, COARSE_STRIP, false, BITMAP}, K_BLOCKS, 500, 4, 700, 4, 12},
    {{"tiled-coo", COARSE_GROUP, COARSE_STRIP, false, TILED_COO}, K_BLOCKS, 620, 0, 300, 65, 10},
    {{"coo", COARSE_GROUP, CELL_ROWS, false, COO}, K_BLOCKS, 0, 1650},
};

enum {
    DENSE_CELL_NS = 23,
    GROUP_NS = 500,
    /* Unaligned K tiles are fewer, but each load of x then straddles two cache lines. */
    STRADDLE_PERCENT = 110,
    /* Between sparse forms, size counts too: it is memory, and the time of few tokens. */
    STORED_CELL_NS = 64,
};

static int64_t coarse_groups(const struct weight_source *source) {
    return source->batch * ceil_div(source->rows, COARSE_GROUP);
}

static double dense_cells(const struct weight_source *source) {
    int64_t rows = coarse_groups(source) * GROUP_CELLS;
    return (double)(rows * ceil_div(source->cols, k_block_depth(source)));
}

/* With some hundreds of tokens cuBLASLt fills a card better: by far, if groups are tall and few. */
static bool beats_dense(const struct form_estimate *estimate, const struct weight_source *source) {
    int64_t groups = coarse_groups(source);
    bool tall_and_few =
        estimate->tiling.form.group_rows == FINE_GROUP && groups <= MULTIPROCESSORS / 2;
    return estimate->ns + (double)groups * GROUP_NS <=
           dense_cells(source) * DENSE_CELL_NS * (tall_and_few ? 0.56 : 0.8);
}

/* An 8-bit weight has no form for scattered elements, so its strips may save nothing. */
static bool is_wanted_anyway(const struct form_estimate *estimate,
                             const struct weight_source *source, double density) {
    if (source->structure == BSK_DENSE)
        return density <= 2.0 / 3;
    bool saves_memory = type_is_plain(source->type) ||
                        (double)estimate->bytes <= 0.75 * dense_cells(source) * CELL_BYTES;
    return source->stays_sparse || type_needs_tiles(source->type) ||
           (density < 1.0 / 3 && saves_memory);
}

static int64_t size_of(const struct form_estimate *estimate) {
    return estimate->bytes + estimate->k_tiles * (int64_t)sizeof(struct k_tile);
}

/* A very sparse matrix may take four times the size of its values, unless COO needs more. */
static bool is_too_large(const struct form_estimate *estimate, const struct form_estimate *coo,
                         int64_t given, double density) {
    return density <= 0.01 && size_of(estimate) > max64(8 * given, size_of(coo));
}

static void count_band(const struct band *band, const struct candidate *candidate,
                       struct form_estimate *estimate) {
    const struct form *form = &estimate->tiling.form;
    double straddle = estimate->tiling.alignment == K_BLOCKS ? 1 : STRADDLE_PERCENT / 100.0;
    for (int top = 0; top < BAND_ROWS; top += form->group_rows) {
        struct k_tile_iterator k_tiles = {band, estimate->tiling, top};
        for (struct k_tile k_tile; k_tile_next(&k_tiles, &k_tile); estimate->k_tiles++) {
            int bytes = k_tile_bytes(band->source->type, form, k_tile.strips);
            double cells = (double)bytes / CELL_BYTES;
            double ns = straddle * fmax(candidate->load_ns + cells * candidate->load_cell_ns,
                                        candidate->sum_ns + cells * candidate->sum_cell_ns);
            estimate->bytes += bytes;
            estimate->ns += ns;
            estimate->cost += ns + fmax(cells, candidate->least_cells) * STORED_CELL_NS;
        }
    }
}

enum { MOST_TILINGS = 2 * COUNT_OF(candidates) };

/* Returns their count. For a plain type, the last is COO. */
static size_t list_tilings(struct weight_type type, struct form_estimate *estimates,
                           const struct candidate **of_each) {
    size_t count = 0;
    for (size_t i = 0; i < (type_is_plain(type) ? MOST_TILINGS : 1); i++) {
        const struct candidate *candidate = of_each[count] = &candidates[i / 2];
        if (i % 2 == 0 || candidate->finest_alignment < K_BLOCKS)
            estimates[count++] =
                (struct form_estimate){{type_is_plain(type) ? candidate->form : only_form(type),
                                        i % 2 ? candidate->finest_alignment : K_BLOCKS}};
    }
    return count;
}

struct form_choice form_choose(struct band *band) {
    const struct weight_source *source = band->source;
    struct form_estimate estimates[MOST_TILINGS];
    const struct candidate *of_each[MOST_TILINGS];
    struct form_choice choice = {0};
    size_t count = source->becomes_dense ? 0 : list_tilings(source->type, estimates, of_each);
    while (band_next(band)) {
        choice.given += band_elements(band);
        for (size_t i = 0; i < count; i++)
            count_band(band, of_each[i], &estimates[i]);
    }
    double density =
        (double)choice.given / ((double)(source->batch * source->rows) * (double)source->cols);
    const struct form_estimate *best = NULL;
    for (const struct form_estimate *estimate = estimates; estimate < estimates + count; estimate++)
        if ((is_wanted_anyway(estimate, source, density) || beats_dense(estimate, source)) &&
            !is_too_large(estimate, &estimates[count - 1], choice.given, density) &&
            (!best || estimate->cost < best->cost))
            best = estimate;
    choice.best = best ? *best : (struct form_estimate){.tiling.form.dense = true};
    return choice;
}
