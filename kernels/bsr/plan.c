#include "kernels/bsr/layout.h"

enum { WAVE_PARTS = 66 }; /* that a large card runs at the same time */

int64_t bsr_parts(const struct gemm *gemm) {
    return gemm->batch * bsr_row_count(gemm->out.features) *
           ceil_div(gemm->out.tokens, BSR_PART_TOKENS);
}

struct cost bsr_cost(const struct gemm *gemm) {
    double uses = gemm->bsr->batch == 1 ? gemm->batch : 1;
    return (struct cost){2.0 * BSR_TILE_ELEMENTS * (double)gemm->bsr->tiles * uses *
                             gemm->out.tokens,
                         (double)gemm->bsr->bytes + gemm_token_bytes(gemm), WAVE_PARTS};
}

/*
 * The more rows share a block of tokens, the less often x is read. But a group's fullest rows start
 * their last parts as the group ends, so uneven rows need a lighter group after them.
 */
static int64_t group_rows(const struct packed_weight *weight) {
    int64_t rows = bsr_row_count(weight->rows);
    bool even = 2 * weight->longest_row * rows * weight->batch <= 3 * weight->tiles;
    return ceil_div(rows, ceil_div(rows, even ? WAVE_PARTS : WAVE_PARTS / 2));
}

struct bsr_plan bsr_plan_for(const struct gemm *gemm) {
    const struct packed_weight *weight = gemm->bsr;
    int64_t row_count = bsr_row_count(weight->rows);
    const struct bsr_row *rows = (const void *)(weight->data + weight->tiles * BSR_TILE_BYTES);
    return (struct bsr_plan){
        .tiles = weight->data,
        .rows = rows,
        .columns = (const void *)(rows + weight->batch * row_count),
        .row_count = (int32_t)row_count,
        .group_rows = (int32_t)group_rows(weight),
        .token_blocks = (int32_t)ceil_div(gemm->out.tokens, BSR_PART_TOKENS),
        .wave_blocks = group_rows(weight) > WAVE_PARTS / 2 ? 1 : 2,
        .shared = weight->batch == 1,
    };
}
