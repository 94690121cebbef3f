#include "kernels/bsr/layout.h"

/* A group's tiles should stay in L2 while the tokens stream past them. */
enum { GROUP_BYTES = 15 << 20, FEWEST_GROUP_ROWS = 16 };

int64_t bsr_parts(const struct gemm *gemm) {
    return gemm->batch * bsr_row_count(gemm->out.features) *
           ceil_div(gemm->out.tokens, BSR_PART_TOKENS);
}

static int64_t group_rows(const struct packed_weight *weight) {
    int64_t rows = bsr_row_count(weight->rows);
    int64_t groups = ceil_div(weight->tiles * BSR_TILE_BYTES / weight->batch, GROUP_BYTES);
    return min64(rows, max64(ceil_div(rows, max64(groups, 1)), FEWEST_GROUP_ROWS));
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
        .shared = weight->batch == 1,
    };
}
