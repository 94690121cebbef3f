#include "kernels/ops/gemm/packed/tile_schedule.h"

enum { ROUND_BYTES = 8 << 20 }; /* what a large card could read in the time of a launch */

/*
 * The more features share a block of tokens, the less often x is read, until the weight's share of
 * a wave outgrows L2. And a band's fullest groups start their last parts as the band ends, so
 * uneven groups need a lighter band after them.
 */
static int64_t band_features(const struct packed_weight *weight, int64_t groups) {
    if (weight->form.scattered == COO) /* which is small beside x, and needs a copy of each block */
        return GEMM_MAX_LENGTH;
    bool even = 2 * weight->longest_group * groups * weight->batch <= 3 * weight->k_tiles;
    double fill =
        (double)weight->stored / (double)max64(weight->batch * weight->rows * weight->cols, 1);
    return fill > 0.6 ? 2048 : fill > 0.3 || !even ? 4224 : 8448;
}

/* COO has a launch for each block of tokens, so it takes as many as the L2 can hold of x. */
static int64_t stream_part_tokens(const struct gemm *gemm) {
    enum { L2_SHARE_BYTES = 16 << 20, MOST_TOKENS = 1024 };
    if (gemm->weight->form.scattered != COO)
        return STREAM_PART_TOKENS;
    return max64(min64(L2_SHARE_BYTES / max64(aligned_x_bytes(gemm, 1), 1), MOST_TOKENS),
                 STREAM_PART_TOKENS);
}

static int64_t wave_parts(const struct variant *variant) {
    return variant->kind == VARIANT_PERSISTENT
               ? MULTIPROCESSORS / (variant->cluster_groups * variant->cluster_tokens)
               : MULTIPROCESSORS / 2;
}

struct tile_schedule tile_schedule_for(const struct gemm *gemm) {
    const struct variant *variant = gemm->variant;
    struct tile_schedule schedule = {layout_of(gemm->weight), 1, STREAM_PART_TOKENS,
                                     .shared = gemm->weight->batch == 1};
    if (variant->kind == VARIANT_PERSISTENT) {
        schedule.part_groups = variant->cluster_groups;
        schedule.part_tokens = variant->cluster_tokens * gemm->tile_tokens;
    }
    if (variant->kind == VARIANT_STREAM)
        schedule.part_tokens = (int32_t)round_up(stream_part_tokens(gemm), gemm->tile_tokens);
    if (gemm->experts) {
        schedule.experts = *gemm->experts;
        schedule.part_tokens = 1;
        schedule.rows = schedule.experts.groups / schedule.part_groups;
        return schedule;
    }
    int64_t most_rows = band_features(gemm->weight, schedule.layout.group_count) /
                        (schedule.part_groups * (int64_t)schedule.layout.group_rows);
    schedule.rows = schedule.layout.group_count / schedule.part_groups;
    schedule.band_rows =
        schedule.rows ? (int32_t)ceil_div(schedule.rows, ceil_div(schedule.rows, most_rows)) : 1;
    schedule.token_blocks = (int32_t)ceil_div(gemm->out.tokens, schedule.part_tokens);
    for (schedule.wave_blocks = 1;
         2L * schedule.wave_blocks * schedule.band_rows <= wave_parts(variant);)
        schedule.wave_blocks *= 2;
    return schedule;
}

static int64_t sources_a_round(const struct gemm *gemm) {
    bool can_mix = matrix_has_aligned_rows(&gemm->x);
    return can_mix ? max64(min64(GEMM_FEW_TOKENS / gemm->out.tokens, MERGED_JOBS), 1) : 1;
}

bool packed_can_merge(const struct gemm *gemm) {
    return gemm->variant->kind == VARIANT_SPLIT && gemm->batch == gemm->weight->batch &&
           gemm->out.tokens <= GEMM_FEW_TOKENS && matrix_has_aligned_rows(&gemm->x);
}

static int64_t round_count(const struct gemm *gemm) {
    if (!gemm->out.tokens || !gemm->batch)
        return 0;
    return gemm->weight->batch > 1 ? 1 : ceil_div(gemm->batch, sources_a_round(gemm));
}

static int64_t parts_a_round(const struct gemm *gemm) {
    return ceil_div(gemm->weight->split_k.k_chunks, MOST_SPLIT_K_CHUNKS);
}

static struct gemm member_of(const struct gemm *whole, int64_t index) {
    struct gemm member = *whole;
    member.x = matrix_from(whole->x, index, 0, 0);
    member.group_scales = matrix_from(whole->group_scales, index, 0, 0);
    member.out = epilogue_from(&whole->out, index, 0, 0);
    member.batch = 1;
    return member;
}

void round_take(const struct gemm *gemm, int count, struct range *parts, struct round *round) {
    int64_t index = parts->begin / parts_a_round(gemm);
    int64_t start = index * parts_a_round(gemm);
    int64_t end = min64(parts->end, start + parts_a_round(gemm));
    round->k_chunks =
        (struct range){(parts->begin - start) * MOST_SPLIT_K_CHUNKS,
                       min64((end - start) * MOST_SPLIT_K_CHUNKS, gemm->weight->split_k.k_chunks)};
    parts->begin = end;
    memcpy(round->sources, gemm, (size_t)count * sizeof *gemm);
    round->count = count;
    if (count > 1 || gemm->weight->batch > 1)
        return;
    int64_t first = index * sources_a_round(gemm);
    round->count = (int)min64(sources_a_round(gemm), gemm->batch - first);
    for (int i = 0; i < round->count; i++)
        round->sources[i] = member_of(gemm, first + i);
}

int64_t packed_parts(const struct gemm *gemm) {
    if (gemm->variant->kind == VARIANT_SPLIT)
        return round_count(gemm) * parts_a_round(gemm);
    struct tile_schedule schedule = tile_schedule_for(gemm);
    return schedule.rows *
           (gemm->experts ? gemm->experts->most : (int64_t)gemm->batch * schedule.token_blocks);
}

struct cost packed_cost(const struct gemm *gemm) {
    const struct packed_weight *weight = gemm->weight;
    double uses = weight->batch == 1 ? gemm->batch : 1;
    struct cost cost = {weight_token_flops(weight) * uses * gemm->out.tokens,
                        (double)weight->bytes + gemm_token_bytes(gemm), wave_parts(gemm->variant),
                        (double)weight->bytes};
    if (gemm->variant->kind == VARIANT_SPLIT) {
        cost.bytes += (double)(round_count(gemm) - 1) * (double)(weight->bytes + ROUND_BYTES);
        cost.wave = 1;
    }
    return cost;
}
