#include "kernels/bsr/layout.h"
#include "kernels/common/cpu_block.h"
#include "kernels/common/scalar.h"

#include <assert.h>

static_assert(+CPU_BLOCK_FEATURES == BSR_TILE_ROWS && +CPU_BLOCK_DEPTH == BSR_TILE_COLS,
              "a tile is one step of a block");

static void add_row(struct cpu_block *block, const struct bsr_plan *plan, struct bsr_row row) {
    for (int64_t i = row.first; i < row.first + row.count; i++) {
        const uint16_t *tile = (const uint16_t *)plan->tiles + i * BSR_TILE_ELEMENTS;
        for (int f = 0; f < block->features; f++)
            for (int k = 0; k < BSR_TILE_COLS; k++)
                block->w[k][f] = half_to_float(tile[bsr_tile_index(f, k)], block->gemm->x.dtype);
        cpu_block_step(block, (int64_t)plan->columns[i] * BSR_TILE_COLS);
    }
}

void bsr_run_cpu(const struct gemm *gemm, struct range parts) {
    struct bsr_plan plan = bsr_plan_for(gemm);
    struct cpu_block block;
    for (int64_t index = parts.begin; index < parts.end; index++) {
        struct bsr_part part = bsr_part_at(&plan, (uint32_t)index);
        int64_t token = (int64_t)part.token_block * BSR_PART_TOKENS;
        int64_t end = min64(token + BSR_PART_TOKENS, gemm->out.tokens);
        for (; token < end; token += CPU_BLOCK_TOKENS) {
            cpu_block_start(&block, gemm, part.batch, token,
                            (int64_t)part.row.index * BSR_TILE_ROWS);
            add_row(&block, &plan, part.row);
            cpu_block_finish(&block);
        }
    }
}
