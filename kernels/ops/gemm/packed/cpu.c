#include "kernels/ops/gemm/packed/cpu.h"

#include "kernels/formats/format.h"
#include "kernels/formats/tile.h"
#include "kernels/ops/gemm/cpu_block.h"
#include "kernels/ops/gemm/packed/plan.h"

static void unpack_step(struct cpu_block *block, const struct layout *layout, struct step step) {
    struct weight_type type = block->tokens[0].gemm->weight->type;
    const uint8_t *bytes = (const uint8_t *)layout->strips + (size_t)step.cell * CELL_BYTES;
    int depth = step_depth(type.dtype);
    int top = -(int)(block->feature % layout->group_rows); /* of a tile, within the block */
    element elements[TILE_ELEMENTS];
    for (uint64_t rest = step.strips; top < block->features; rest >>= STEP_SLICES) {
        struct tile tile = tile_of(type, layout->strip_rows, rest);
        int rows = top < 0 ? 0 : (int)min64(tile.rows, block->features - top);
        if (rows && tile.slices)
            tile_read(tile, bytes, elements);
        for (int row = 0; row < rows; row++) {
            if (tile.slices)
                format_of(type.dtype)->decode(&elements[row * depth], depth, block->w[top + row]);
            else
                memset(block->w[top + row], 0, (size_t)depth * sizeof(float));
        }
        bytes += tile_bytes(tile);
        top += tile.rows;
    }
}

static void add_steps(struct cpu_block *block, const struct layout *layout, struct piece piece) {
    bsk_dtype dtype = block->tokens[0].gemm->x.dtype;
    for (int32_t i = piece.first; i < piece.first + piece.count; i++) {
        struct step step = layout_step(layout, i);
        unpack_step(block, layout, step);
        cpu_block_step(block, (int64_t)step.column * column_elements(dtype), step_depth(dtype));
    }
}

/* A split group is done whole, with its first piece. */
static void add_group(struct cpu_block *block, const struct layout *layout, struct piece piece) {
    if (!layout->steps) {
        cpu_block_add_dense(block);
        return;
    }
    add_steps(block, layout, piece);
    for (int32_t i = layout->cut.split_groups; piece.ways > 1 && i < layout->cut.split_pieces; i++)
        if (layout_piece(layout, i).group == piece.group)
            add_steps(block, layout, layout_piece(layout, i));
}

/* Leaves the block with no tokens. */
static void run_block(struct cpu_block *block, const struct layout *layout, struct piece piece) {
    if (!block->token_count)
        return;
    int64_t top = piece.group % layout->group_count * (int64_t)layout->group_rows;
    int64_t bottom = min64(top + layout->group_rows, block->tokens[0].gemm->out.features);
    for (int64_t feature = top; feature < bottom; feature += CPU_BLOCK_FEATURES) {
        cpu_block_start(block, feature);
        add_group(block, layout, piece);
        cpu_block_finish(block);
    }
    block->token_count = 0;
}

/* These tokens of each source share blocks, so the weight is read once for all of them. */
static void run_group(const struct gemm *sources, int count, const struct layout *layout,
                      int64_t batch, struct piece piece, struct range tokens) {
    struct cpu_block block;
    block.token_count = 0;
    for (const struct gemm *source = sources; source < sources + count; source++) {
        struct range left = {tokens.begin, min64(tokens.end, source->out.tokens)};
        while (cpu_block_add_tokens(&block, source, batch, &left))
            run_block(&block, layout, piece);
    }
    run_block(&block, layout, piece);
}

static void run_round(const struct gemm *sources, int count, struct range pieces) {
    struct layout layout = layout_of(sources->weight);
    for (int32_t i = (int32_t)pieces.begin; i < pieces.end; i++) {
        struct piece piece = layout_piece(&layout, i);
        if (i < layout.cut.split_groups || piece.ways == 1)
            run_group(sources, count, &layout, piece.group / layout.group_count, piece,
                      (struct range){0, GEMM_MAX_LENGTH});
    }
}

static void run_parts(const struct gemm *gemm, struct range parts) {
    struct plan plan = plan_for(gemm);
    for (int64_t index = parts.begin; index < parts.end; index++) {
        struct part part = plan_part(&plan, (uint32_t)index);
        int64_t token = (int64_t)part.token_block * plan.part_tokens;
        run_group(gemm, 1, &plan.layout, part.batch,
                  (struct piece){part.group, part.first, part.count, .ways = 1},
                  (struct range){token, token + plan.part_tokens});
    }
}

void packed_run_cpu(const struct gemm *gemms, int count, struct range parts) {
    if (gemms->variant->kind != VARIANT_SPLIT) {
        run_parts(gemms, parts);
        return;
    }
    struct round round;
    while (parts.begin < parts.end) {
        round_take(gemms, count, &parts, &round);
        run_round(round.sources, round.count, round.pieces);
    }
}
