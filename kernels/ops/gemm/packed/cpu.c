#include "kernels/ops/gemm/packed/cpu.h"

#include "kernels/formats/row.h"
#include "kernels/formats/tile.h"
#include "kernels/ops/gemm/cpu_block.h"
#include "kernels/ops/gemm/packed/tile_schedule.h"

static void unpack_k_tile(struct cpu_block *block, const struct layout *layout,
                          struct k_tile k_tile) {
    const struct gemm *gemm = block->tokens[0].gemm;
    if (form_expands(&gemm->weight->form)) {
        tile_decode_scattered(gemm->weight, k_tile, (int)(block->feature % COARSE_GROUP),
                              (struct decoded_tile){gemm->x.dtype, block->features,
                                                    (float *)block->w, CPU_BLOCK_DEPTH});
        return;
    }
    const uint8_t *bytes = (const uint8_t *)layout->strips + k_tile_at(k_tile);
    int top = -(int)(block->feature % layout->group_rows); /* of a tile, within the block */
    for (uint64_t rest = k_tile.strips; top < block->features; rest >>= K_BLOCKS) {
        struct tile tile = tile_of(gemm->weight->type, layout->strip_rows, rest);
        int rows = (int)min64(tile.rows, block->features - top);
        if (top >= 0)
            tile_decode(tile, bytes,
                        (struct decoded_tile){gemm->x.dtype, rows,
                                              (float *)block->w + top * CPU_BLOCK_DEPTH,
                                              CPU_BLOCK_DEPTH});
        bytes += tile_bytes(tile);
        top += tile.rows;
    }
}

static void add_entries(struct cpu_block *block, struct coo_list list) {
    const struct gemm *gemm = block->tokens[0].gemm;
    int top = (int)(block->feature % COARSE_GROUP);
    for (int32_t i = 0; i < list.count; i++) {
        const struct coo_k_block *k_block = &list.k_blocks[i];
        for (int entry = 0; entry < COO_ENTRIES; entry++) {
            int feature = coo_row(k_block->places[entry]) - top;
            int32_t col = coo_col(k_block->places[entry]);
            if (feature >= 0 && feature < block->features && col < gemm->depth)
                cpu_block_add_element(block, feature, col,
                                      element_value(k_block->values[entry], gemm->x.dtype));
        }
    }
}

static void add_k_tiles(struct cpu_block *block, const struct layout *layout,
                        struct k_chunk k_chunk) {
    bsk_dtype dtype = block->tokens[0].gemm->x.dtype;
    if (block->tokens[0].gemm->weight->form.scattered == COO) {
        add_entries(block, coo_list_of(layout, k_chunk.first, k_chunk.count));
        return;
    }
    for (int32_t i = k_chunk.first; i < k_chunk.first + k_chunk.count; i++) {
        struct k_tile k_tile = layout_k_tile(layout, i);
        unpack_k_tile(block, layout, k_tile);
        cpu_block_accumulate(block, (int64_t)k_tile.column * column_elements(dtype),
                             k_tile_depth(dtype));
    }
}

/* A split group is done whole, with its first K chunk. */
static void add_group(struct cpu_block *block, const struct layout *layout,
                      struct k_chunk k_chunk) {
    if (block->tokens[0].gemm->weight->form.dense) {
        cpu_block_add_dense(block);
        return;
    }
    add_k_tiles(block, layout, k_chunk);
    for (int32_t i = layout->split_k.split_groups;
         k_chunk.splits > 1 && i < layout->split_k.split_k_chunks; i++)
        if (layout_k_chunk(layout, i).group == k_chunk.group)
            add_k_tiles(block, layout, layout_k_chunk(layout, i));
}

/* Leaves the block with no tokens. */
static void run_block(struct cpu_block *block, const struct layout *layout,
                      struct k_chunk k_chunk) {
    if (!block->token_count)
        return;
    int64_t top = k_chunk.group % layout->group_count * (int64_t)layout->group_rows;
    int64_t bottom = min64(top + layout->group_rows, block->tokens[0].gemm->out.features);
    for (int64_t feature = top; feature < bottom; feature += CPU_BLOCK_FEATURES) {
        cpu_block_start(block, feature);
        add_group(block, layout, k_chunk);
        cpu_block_finish(block);
    }
    block->token_count = 0;
}

/* These tokens of each source share blocks, so the weight is read once for all of them. */
static void run_group(const struct gemm *sources, int count, const struct layout *layout,
                      int64_t batch, struct k_chunk k_chunk, struct range tokens) {
    struct cpu_block block;
    block.token_count = 0;
    for (const struct gemm *source = sources; source < sources + count; source++) {
        struct range left = {tokens.begin, min64(tokens.end, source->out.tokens)};
        while (cpu_block_add_tokens(&block, source, batch, &left))
            run_block(&block, layout, k_chunk);
    }
    run_block(&block, layout, k_chunk);
}

static void run_round(const struct gemm *sources, int count, struct range k_chunks) {
    struct layout layout = layout_of(sources->weight);
    for (int32_t i = (int32_t)k_chunks.begin; i < k_chunks.end; i++) {
        struct k_chunk k_chunk = layout_k_chunk(&layout, i);
        if (i < layout.split_k.split_groups || k_chunk.splits == 1)
            run_group(sources, count, &layout, k_chunk.group / layout.group_count, k_chunk,
                      (struct range){0, GEMM_MAX_LENGTH});
    }
}

static void run_parts(const struct gemm *gemm, struct range parts) {
    struct tile_schedule schedule = tile_schedule_for(gemm);
    for (int64_t index = parts.begin; index < parts.end; index++) {
        struct part part = schedule_part(&schedule, (uint32_t)index);
        int64_t token = (int64_t)part.token_block * schedule.part_tokens;
        run_group(gemm, 1, &schedule.layout, part.batch,
                  (struct k_chunk){part.group, part.first, part.count, .splits = 1},
                  (struct range){token, token + schedule.part_tokens});
    }
}

static struct k_chunk whole_group(const struct layout *layout, int32_t matrix, int64_t feature) {
    struct weight_row row = {matrix, (int32_t)feature};
    row_find_group(layout, 0, 1, &row);
    return k_chunk_of(row.group, 0, 1, 0);
}

void packed_run_features_cpu(const struct gemm *gemm, int32_t matrix, struct range features) {
    struct layout layout = layout_of(gemm->weight);
    struct cpu_block block;
    block.token_count = 0;
    cpu_block_add_tokens(&block, gemm, matrix, &(struct range){0, gemm->out.tokens});
    for (int64_t feature = features.begin - features.begin % CPU_BLOCK_FEATURES;
         feature < features.end; feature += CPU_BLOCK_FEATURES) {
        cpu_block_start(&block, feature);
        add_group(&block, &layout, whole_group(&layout, matrix, feature));
        cpu_block_finish(&block);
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
        run_round(round.sources, round.count, round.k_chunks);
    }
}
