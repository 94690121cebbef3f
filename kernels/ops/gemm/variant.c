#include "kernels/ops/gemm/variant.h"

#include "kernels/ops/gemm/dense/panels.h"
#include "kernels/ops/gemm/packed/estimate.h"
#include "kernels/ops/gemm/packed/tile_schedule.h"

#include <assert.h>
#include <math.h>

enum {
    CUBLAS,
    SPLIT,
    STREAM_64,
    STREAM_128,
    STREAM_256,
    ALONE,
    TOKENS_2,
    TOKENS_4,
    GROUPS_2,
    BOTH_2,
    COUNT
};

/* `cluster-RxT` is R groups of rows by T tiles of tokens. */
static const struct variant variants[COUNT] = {
    [CUBLAS] = {"cublas", VARIANT_CUBLAS},
    [SPLIT] = {"split", VARIANT_SPLIT},
    [STREAM_64] = {"stream-64", VARIANT_STREAM, 64},
    [STREAM_128] = {"stream-128", VARIANT_STREAM, 128},
    [STREAM_256] = {"stream-256", VARIANT_STREAM, 256},
    [ALONE] = {"cluster-1x1", VARIANT_PERSISTENT, 0, 1, 1},
    [TOKENS_2] = {"cluster-1x2", VARIANT_PERSISTENT, 0, 1, 2},
    [TOKENS_4] = {"cluster-1x4", VARIANT_PERSISTENT, 0, 1, 4},
    [GROUPS_2] = {"cluster-2x1", VARIANT_PERSISTENT, 0, 2, 1},
    [BOTH_2] = {"cluster-2x2", VARIANT_PERSISTENT, 0, 2, 2},
};
static_assert(+COUNT <= VARIANT_MOST, "a list has room for all");

static bool suits_weight(int index, const struct packed_weight *weight, struct card card) {
    bool hopper = card.hopper;
    bool fine = weight->form.group_rows == FINE_GROUP;
    if (weight->form.scattered == COO)
        return index == SPLIT || index == STREAM_64;
    switch (index) {
    case CUBLAS:
        return weight->form.dense &&
               (weight->type.dtype != BSK_E4M3 || (card.fp8 && !weight->type.block_scaled));
    case SPLIT: return true;
    case STREAM_64: return fine || hopper;
    case STREAM_128: return !fine;
    case STREAM_256: return hopper && form_expands(&weight->form);
    case TOKENS_4: return hopper && fine;
    case GROUPS_2:
    case BOTH_2: return hopper && weight->paired_groups;
    default: return hopper;
    }
}

size_t variant_list(const struct packed_weight *weight, struct card card,
                    const struct variant *list[VARIANT_MOST]) {
    size_t count = 0;
    for (int index = 0; index < COUNT; index++)
        if (suits_weight(index, weight, card))
            list[count++] = &variants[index];
    return count;
}

bool tuning_choose(struct tuning *tuning, int token_class, const struct packed_weight *weight,
                   struct card card, const char *name, size_t length) {
    tuning->by_class[token_class] = NULL;
    for (int index = 0; index < COUNT; index++)
        if (suits_weight(index, weight, card) && strlen(variants[index].name) == length &&
            !memcmp(variants[index].name, name, length))
            tuning->by_class[token_class] = &variants[index];
    return tuning->by_class[token_class] || !length;
}

static bool suits_job(const struct variant *variant, const struct gemm *gemm) {
    if (variant->kind == VARIANT_CUBLAS && dtype_is_8_bit(gemm->x.dtype))
        return matrix_is_aligned(&gemm->x) && gemm->x.row_stride >= gemm->depth &&
               gemm->x.row_stride <= INT32_MAX && (gemm->depth | gemm->out.features) % 16 == 0;
    if (variant->kind == VARIANT_SPLIT)
        return partial_sum_bytes(gemm->weight, gemm->out.tokens) <= SPLIT_SCRATCH_BYTES &&
               gemm->out.tokens <= 8 * GEMM_FEW_TOKENS;
    return variant->kind != VARIANT_PERSISTENT || (gemm->depth > 0 && matrix_is_aligned(&gemm->x));
}

/* Sets the variant with its widest tile, and no splits. */
static void use(struct gemm *gemm, const struct variant *variant) {
    gemm->variant = variant;
    gemm->splits = 1;
    gemm->tile_tokens = variant->kind == VARIANT_STREAM
                            ? variant->tokens
                            : persistent_tokens(gemm->weight->form.group_rows);
}

static int64_t widest_tiles(const struct gemm *gemm) {
    int32_t group_rows = gemm->weight->form.group_rows;
    return gemm->batch * ceil_div(gemm->weight->rows, group_rows) *
           ceil_div(gemm->out.tokens, persistent_tokens(group_rows));
}

static bool prefers_cublas(const struct gemm *gemm, struct card card) {
    if (!suits_weight(CUBLAS, gemm->weight, card) || !suits_job(&variants[CUBLAS], gemm))
        return false;
    if (!card.hopper)
        return true;
    if (dtype_is_8_bit(gemm->x.dtype)) /* it would need a second pass, for the scales */
        return false;
    if (!suits_job(&variants[ALONE], gemm))
        return true;
    bool second_pass =
        gemm->out.bias.data || gemm->out.activation != BSK_IDENTITY || gemm->out.beta != 0;
    int64_t tiles = widest_tiles(gemm);
    if (!matrix_has_aligned_rows(&gemm->x) && tiles <= card.multiprocessors / 2)
        return true;
    bool lacks_split_k = tiles <= card.multiprocessors / 2 && !dense_may_split(gemm);
    bool large = gemm->weight->paired_groups && tiles > 15L * card.multiprocessors;
    return !second_pass && !lacks_split_k && !large;
}

/* Where a kernel has one tile only: the largest that still fills the card. */
static int choose_by_count(const struct gemm *gemm, struct card card) {
    const struct packed_weight *weight = gemm->weight;
    bool fine = weight->form.group_rows == FINE_GROUP;
    int64_t tiles = widest_tiles(gemm);
    if (card.hopper && tiles > card.multiprocessors / 2 && suits_job(&variants[ALONE], gemm)) {
        int64_t blocks = ceil_div(gemm->out.tokens, persistent_tokens(weight->form.group_rows));
        return weight->paired_groups ? GROUPS_2 : blocks % 2 == 0 || blocks > 8 ? TOKENS_2 : ALONE;
    }
    if (tiles <= card.multiprocessors / (fine ? 4 : 8) && suits_job(&variants[SPLIT], gemm))
        return SPLIT;
    return fine ? STREAM_64 : STREAM_128;
}

/* An x that only a copy would suit is left to the persistent kernel, if that fills the card. */
static bool has_widths(const struct gemm *gemm, struct card card) {
    return card.hopper && has_tile_widths(gemm->weight) && gemm->depth > 0 &&
           (matrix_has_aligned_rows(&gemm->x) ||
            (x_can_be_copied(gemm) && (!suits_job(&variants[ALONE], gemm) ||
                                       widest_tiles(gemm) <= card.multiprocessors / 2)));
}

struct search {
    struct gemm *best;
    double microseconds;
    struct card card;
    int64_t most_stream_waves;
};

static void try_tile(struct search *search, const struct gemm *trial) {
    struct estimate estimate = estimate_for(trial, search->card.multiprocessors);
    if (estimate.microseconds >= search->microseconds ||
        (trial->variant->kind == VARIANT_STREAM && estimate.waves > search->most_stream_waves))
        return;
    search->microseconds = estimate.microseconds;
    search->best->variant = trial->variant;
    search->best->tile_tokens = trial->tile_tokens;
    search->best->splits = trial->splits;
}

static void try_variant(struct search *search, const struct variant *variant) {
    static const int32_t streaming[] = {STREAM_WIDTHS(WIDTH_ALONE, ),
                                        SCATTERED_STREAM_WIDTHS(WIDTH_ALONE, )};
    static const int32_t persistent[] = {PERSISTENT_WIDTHS(WIDTH_ALONE, )};
    struct gemm trial = *search->best;
    use(&trial, variant);
    bool persists = variant->kind == VARIANT_PERSISTENT && matrix_has_aligned_rows(&trial.x);
    for (size_t i = 0; persists && i < COUNT_OF(persistent); i++) {
        trial.tile_tokens = persistent[i];
        /* Along a transposed y's lines, TMA stores only whole boxes. */
        if (!matrix_is_transposed(&trial.out.y) || trial.tile_tokens % OUT_BOX == 0)
            try_tile(search, &trial);
    }
    for (size_t i = 0; variant->kind == VARIANT_STREAM && i < COUNT_OF(streaming); i++) {
        trial.tile_tokens = streaming[i];
        if (trial.tile_tokens <= variant->tokens && 2 * trial.tile_tokens > variant->tokens)
            for (trial.splits = 1; trial.splits <= LARGEST_CLUSTER; trial.splits++)
                try_tile(search, &trial);
    }
}

/* The variant, tile and splits with the least estimated time. */
static void choose_by_estimate(struct gemm *gemm, struct card card) {
    static const int candidates[] = {ALONE, TOKENS_2, GROUPS_2, STREAM_64, STREAM_128, STREAM_256};
    struct search search = {gemm, INFINITY, card,
                            .most_stream_waves = matrix_has_aligned_rows(&gemm->x) ? 2 : INT64_MAX};
    for (size_t i = 0; i < COUNT_OF(candidates); i++)
        if (suits_weight(candidates[i], gemm->weight, card))
            try_variant(&search, &variants[candidates[i]]);
    /* A long product is limited by power, so it takes the cluster that moves the fewest bytes. */
    if (gemm->variant->kind == VARIANT_PERSISTENT &&
        gemm->tile_tokens == persistent_tokens(COARSE_GROUP) &&
        widest_tiles(gemm) > 8L * card.multiprocessors)
        use(gemm, &variants[choose_by_count(gemm, card)]);
}

/* The partial sums are dear, so only if one block would otherwise have more than its share. */
static bool coo_should_split(const struct gemm *gemm, struct card card) {
    const struct packed_weight *weight = gemm->weight;
    int64_t k_tiles = weight->k_tiles * ceil_div(gemm->out.tokens, variants[STREAM_64].tokens);
    return weight->split_k.split_groups && suits_job(&variants[SPLIT], gemm) &&
           weight->longest_group * card.multiprocessors > k_tiles;
}

static const struct variant *tuned_variant(const struct gemm *gemm, const struct tuning *tuning) {
    int index = 0;
    while (index + 1 < TUNING_CLASSES && gemm->out.tokens > tuning_class_tokens(index))
        index++;
    const struct variant *variant = tuning->by_class[index];
    return variant && suits_job(variant, gemm) ? variant : NULL;
}

void variant_choose(struct gemm *gemm, const struct tuning *tuning, struct card card) {
    if (gemm->out.tokens <= GEMM_FEW_TOKENS) {
        use(gemm, &variants[SPLIT]);
        return;
    }
    const struct variant *tuned = tuned_variant(gemm, tuning);
    if (tuned) {
        use(gemm, tuned);
        if (has_widths(gemm, card))
            try_variant(&(struct search){gemm, INFINITY, card, INT64_MAX}, tuned);
    } else if (gemm->weight->form.scattered == COO) {
        use(gemm, &variants[coo_should_split(gemm, card) ? SPLIT : STREAM_64]);
    } else if (prefers_cublas(gemm, card)) {
        use(gemm, &variants[CUBLAS]);
    } else if (has_widths(gemm, card)) {
        choose_by_estimate(gemm, card);
    } else {
        use(gemm, &variants[choose_by_count(gemm, card)]);
    }
    if (gemm->variant->kind == VARIANT_CUBLAS)
        gemm->variant = NULL;
}
