#include "kernels/ops/gemm/variant.h"

#include "kernels/ops/gemm/packed/tile_schedule.h"

#include <assert.h>

enum { CUBLAS, SPLIT, STREAM_64, STREAM_128, ALONE, TOKENS_2, TOKENS_4, GROUPS_2, BOTH_2, COUNT };

/* `cluster-RxT` is R groups of rows by T tiles of tokens. */
static const struct variant variants[COUNT] = {
    [CUBLAS] = {"cublas", VARIANT_CUBLAS},
    [SPLIT] = {"split", VARIANT_SPLIT, 128},
    [STREAM_64] = {"stream-64", VARIANT_STREAM, 64},
    [STREAM_128] = {"stream-128", VARIANT_STREAM, 128},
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
    switch (index) {
    case CUBLAS:
        return weight->form.dense &&
               (weight->type.dtype != BSK_E4M3 || (card.fp8 && !weight->type.block_scaled));
    case SPLIT: return true;
    case STREAM_64: return fine || hopper;
    case STREAM_128: return !fine && (!hopper || stream_tokens(weight) == 128);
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

static bool suits_job(const struct variant *variant, const struct gemm *gemm) {
    const struct packed_weight *weight = gemm->weight;
    int64_t partial_sums =
        round_up(gemm->out.tokens, 16) * weight->split_k.split_k_chunks * weight->form.group_rows;
    if (variant->kind == VARIANT_CUBLAS && dtype_is_8_bit(gemm->x.dtype))
        return matrix_is_aligned(&gemm->x) && gemm->x.row_stride >= gemm->depth &&
               gemm->x.row_stride <= INT32_MAX && (gemm->depth | gemm->out.features) % 16 == 0;
    if (variant->kind == VARIANT_SPLIT)
        return 4 * partial_sums <= SPLIT_SCRATCH_BYTES && gemm->out.tokens <= 8 * GEMM_FEW_TOKENS;
    return variant->kind != VARIANT_PERSISTENT || (gemm->depth > 0 && matrix_is_aligned(&gemm->x));
}

static int choose_persistent(const struct gemm *gemm) {
    int64_t blocks = ceil_div(gemm->out.tokens, persistent_tokens(gemm->weight->form.group_rows));
    if (gemm->weight->paired_groups)
        return GROUPS_2;
    return blocks % 2 == 0 || blocks > 8 ? TOKENS_2 : ALONE;
}

/* The largest tiles that still fill the card. */
static int choose_default(const struct gemm *gemm, struct card card) {
    bool hopper = card.hopper;
    const struct packed_weight *weight = gemm->weight;
    bool fine = weight->form.group_rows == FINE_GROUP;
    int64_t tiles = gemm->batch * ceil_div(weight->rows, weight->form.group_rows) *
                    ceil_div(gemm->out.tokens, persistent_tokens(weight->form.group_rows));
    bool persistent = hopper && tiles > MULTIPROCESSORS / 2 && suits_job(&variants[ALONE], gemm);
    /* cuBLASLt suits medium sizes better, but needs a second pass for bias, activation or beta. */
    bool beats_cublas = (weight->paired_groups && tiles > 15 * MULTIPROCESSORS) ||
                        gemm->out.bias.data || gemm->out.activation != BSK_IDENTITY ||
                        gemm->out.beta != 0;
    /* With 8 bits it always needs that pass, so then only cards other than Hopper use it. */
    if (suits_weight(CUBLAS, weight, card) && suits_job(&variants[CUBLAS], gemm) &&
        (dtype_is_8_bit(gemm->x.dtype) ? !hopper : !(persistent && beats_cublas)))
        return CUBLAS;
    if (persistent)
        return choose_persistent(gemm);
    bool quarter = tiles <= MULTIPROCESSORS / 4;
    if (quarter && (fine || tiles <= MULTIPROCESSORS / 8) && suits_job(&variants[SPLIT], gemm))
        return SPLIT;
    return !suits_weight(STREAM_128, weight, card) || (hopper && quarter) ? STREAM_64 : STREAM_128;
}

const struct variant *variant_choose(const struct gemm *gemm, const struct tuning *tuning,
                                     struct card card) {
    if (gemm->out.tokens <= GEMM_FEW_TOKENS)
        return &variants[SPLIT];
    int index = 0;
    while (index + 1 < TUNING_CLASSES && gemm->out.tokens > tuning_class_tokens(index))
        index++;
    const struct variant *variant = tuning->by_class[index];
    if (!variant || !suits_job(variant, gemm))
        variant = &variants[choose_default(gemm, card)];
    return variant->kind == VARIANT_CUBLAS ? NULL : variant;
}
