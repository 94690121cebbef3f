#include "kernels/common/cpu_block.h"
#include "kernels/formats/tile.h"
#include "kernels/packed/plan.h"

static void unpack_step(struct cpu_block *block, const struct layout *layout, struct step step) {
    struct format format = block->gemm->weight->format;
    const uint8_t *bytes = (const uint8_t *)layout->strips + (size_t)step.cell * CELL_BYTES;
    int top = -(int)(block->feature % layout->group_rows); /* of a tile, within the block */
    element elements[TILE_ELEMENTS];
    cpu_block_clear_w(block);
    for (uint64_t rest = step.strips; rest && top < block->features; rest >>= STEP_SLICES) {
        struct tile tile = tile_of(format, layout->strip_rows, rest);
        if (top >= 0 && tile.slices) {
            tile_read(tile, bytes, elements);
            for (int f = 0; f < min64(tile.rows, block->features - top); f++)
                for (int k = 0; k < block->depth; k++)
                    block->w[k][top + f] =
                        element_value(elements[f * block->depth + k], format.dtype);
        }
        bytes += tile_bytes(tile);
        top += tile.rows;
    }
}

static void add_steps(struct cpu_block *block, const struct layout *layout, struct piece piece) {
    for (int32_t i = piece.first; i < piece.first + piece.count; i++) {
        struct step step = layout_step(layout, i);
        int64_t first = (int64_t)step.column * column_elements(block->gemm->x.dtype);
        if (layout->steps)
            unpack_step(block, layout, step);
        else
            cpu_block_load_dense(block, first);
        cpu_block_step(block, first);
    }
}

/* A split group is done whole, with its first piece. */
static void run_group(const struct gemm *gemm, const struct layout *layout, int64_t batch,
                      struct piece piece, struct range tokens) {
    struct cpu_block block;
    int64_t top = piece.group % layout->group_count * (int64_t)layout->group_rows;
    int64_t bottom = min64(top + layout->group_rows, gemm->out.features);
    for (int64_t token = tokens.begin; token < tokens.end; token += CPU_BLOCK_TOKENS) {
        for (int64_t feature = top; feature < bottom; feature += CPU_BLOCK_FEATURES) {
            cpu_block_start(&block, gemm, batch, token, feature);
            add_steps(&block, layout, piece);
            for (int32_t i = layout->cut.split_groups;
                 piece.ways > 1 && i < layout->cut.split_pieces; i++)
                if (layout_piece(layout, i).group == piece.group)
                    add_steps(&block, layout, layout_piece(layout, i));
            cpu_block_finish(&block);
        }
    }
}

static void run_rounds(const struct gemm *gemm, struct range parts) {
    struct layout layout = layout_of(gemm->weight);
    struct round round;
    while (parts.begin < parts.end) {
        round_take(gemm, &parts, &round);
        for (int32_t i = (int32_t)round.pieces.begin; i < round.pieces.end; i++) {
            struct piece piece = layout_piece(&layout, i);
            bool starts_group = i < layout.cut.split_groups || piece.ways == 1;
            for (int s = 0; starts_group && s < round.count; s++)
                run_group(&round.sources[s], &layout, piece.group / layout.group_count, piece,
                          (struct range){0, gemm->out.tokens});
        }
    }
}

void packed_run_cpu(const struct gemm *gemm, struct range parts) {
    if (gemm->variant->kind == VARIANT_SPLIT) {
        run_rounds(gemm, parts);
        return;
    }
    struct plan plan = plan_for(gemm);
    for (int64_t index = parts.begin; index < parts.end; index++) {
        struct part part = plan_part(&plan, (uint32_t)index);
        int64_t token = (int64_t)part.token_block * plan.part_tokens;
        run_group(gemm, &plan.layout, part.batch,
                  (struct piece){part.group, part.first, part.count, .ways = 1},
                  (struct range){token, min64(token + plan.part_tokens, gemm->out.tokens)});
    }
}
