/* The constants are fitted to the times of every tile, on three layers in three formats. */
#include "kernels/ops/grouped_gemm/tiling.h"

#include "kernels/ops/gemm/packed/tile_schedule.h"
#include "kernels/ops/gemm/variant.h"

#include <math.h>

enum {
    /* The longest K chunk, as far as a cluster allows. */
    CHUNK_K_TILES = 56,
    CHUNK_K_TILES_IF_WIDENING = 112,

    TILE_OVERHEAD = 64, /* what a persistent tile costs beside its tokens, in tokens */

    /* The mean tokens of an expert, from which the persistent kernel is faster. */
    PERSISTENT_FROM = 24,
    PERSISTENT_FROM_IF_WIDENING = 56,
};

/* Expanding a scattered form counts as widening. */
static bool widens(const struct packed_weight *weight) {
    return weight_widens(weight) || form_expands(&weight->form);
}

static int32_t splits_of(const struct packed_weight *weight) {
    int64_t groups = weight->batch * ceil_div(weight->rows, COARSE_GROUP);
    int64_t longest = widens(weight) ? CHUNK_K_TILES_IF_WIDENING : CHUNK_K_TILES;
    int64_t splits = ceil_div(weight->k_tiles, max64(groups, 1) * longest);
    return (int32_t)max64(min64(splits, LARGEST_CLUSTER), 1);
}

/* Of the persistent variants, the one in which the most groups share one tile of tokens. */
static const struct variant *find_variant(const struct tiling *tiling,
                                          const struct packed_weight *weight) {
    const struct variant *list[VARIANT_MOST];
    const struct variant *found = NULL;
    size_t count = variant_list(weight, tiling->card, list);
    for (size_t i = 0; i < count; i++)
        if (tiling->persistent ? list[i]->cluster_tokens == 1 : list[i]->kind == VARIANT_STREAM)
            found = found && found->cluster_groups > list[i]->cluster_groups ? found : list[i];
    return found;
}

void tiling_apply(const struct tiling *tiling, struct gemm *gemm) {
    bool is_coarse = gemm->weight->form.group_rows == COARSE_GROUP;
    gemm->variant = find_variant(tiling, gemm->weight);
    gemm->tile_tokens = tiling->tile_tokens;
    gemm->splits = tiling->splits && is_coarse ? splits_of(gemm->weight) : 1;
}

/* The narrowest tile that is likely to hold all of an expert's tokens. */
static int32_t stream_width(double mean, int32_t most_tokens, int32_t widest) {
    static const int32_t widths[] = {STREAM_WIDTHS(WIDTH_ALONE, )};
    double likely = fmin(mean + 2 * sqrt(mean), most_tokens);
    size_t i = 0;
    while (widths[i] < widest && widths[i] < likely)
        i++;
    return widths[i];
}

/*
 * An expert's tiles, halfway between two kinds of routing. If that is uniform, its tokens are near
 * the mean, as a Poisson count is. If it is skewed, its last tile is half full on average.
 */
static double expected_tiles(double mean, int32_t width) {
    double nearest = round(mean / width);
    double uniform = nearest + erfc((nearest * width - mean) / sqrt(2 * mean)) / 2;
    return (uniform + fmax(mean / width + 0.5, 1)) / 2;
}

static int32_t persistent_width(double mean) {
    static const int32_t widths[] = {PERSISTENT_WIDTHS(WIDTH_ALONE, )};
    int32_t best = 0;
    double least = INFINITY;
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        double cost = expected_tiles(mean, widths[i]) * (widths[i] + TILE_OVERHEAD);
        best = cost < least ? widths[i] : best;
        least = fmin(cost, least);
    }
    return best;
}

struct tiling tiling_choose(const struct tiling_problem *problem) {
    const struct packed_weight *first = problem->first;
    int32_t widest = (int32_t)min64(stream_tokens(first), stream_tokens(problem->second));
    if (!problem->card.hopper || !first->cols || !problem->second->cols)
        return (struct tiling){problem->card, widest};
    double mean = (double)problem->choices / problem->experts;
    /* The persistent kernel stores only 16-bit sums by TMA, and only TMA clips its tiles. */
    bool may_persist =
        has_tile_widths(first) && has_tile_widths(problem->second) && dtype_is_half(problem->sums);
    if (may_persist && mean >= (widens(first) ? PERSISTENT_FROM_IF_WIDENING : PERSISTENT_FROM))
        return (struct tiling){problem->card, persistent_width(mean), .persistent = true};
    return (struct tiling){problem->card, stream_width(mean, problem->tokens, widest),
                           .splits = problem->few_tokens};
}
