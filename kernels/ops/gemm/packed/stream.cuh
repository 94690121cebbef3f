// What the streaming kernels share: a block's work item. stream_sums.cuh takes its sums to y.
//
// These kernels are not persistent: each block runs one work item. They are unrelated to
// Stream-K. The sums of a whole group go straight to y. Those of a K chunk wait in scratch memory,
// and reduce.cu adds them in the order of the K chunks; or on Hopper a cluster does the same in
// shared memory. A token's result does not depend on the other tokens.
#pragma once

#include "kernels/common/warm_icache.cuh"
#include "kernels/ops/gemm/packed/k_tile_reader.cuh"
#include "kernels/ops/gemm/packed/k_tile_scale.cuh"
#include "kernels/ops/gemm/packed/parts.cuh"

struct WorkItem {
    Corner corner;
    int first, count; // its K tiles
    int slot;         // of its partial sums; or -1 if the complete sums go to y
    int end_token;    // its tile has no tokens from here on
};

DEVICE WorkItem work_item_of(const stream_work &work, k_chunk k_chunk, int token) {
    const layout &layout = work.schedule.layout;
    return {{k_chunk.group / layout.group_count, token,
             k_chunk.group % layout.group_count * layout.group_rows},
            k_chunk.first,
            k_chunk.count,
            k_chunk.splits > 1 ? k_chunk.slot : -1,
            work.tokens};
}

// This block's work item, which may start past the last token. The blocks of a cluster divide one
// group's K tiles between them.
DEVICE WorkItem block_work_item(const stream_work &work, int tile_tokens) {
    const layout &layout = work.schedule.layout;
    uint32_t cluster = blockIdx.x / work.cluster;
    uint32_t index = work.first + cluster / work.token_tiles;
    int token = static_cast<int>(cluster % work.token_tiles) * tile_tokens;
    if (work.items == ITEMS_ARE_K_CHUNKS)
        return work_item_of(work, layout_k_chunk(&layout, static_cast<int>(index)), token);
    int matrix = static_cast<int>(index) / layout.group_count;
    int end_token = work.tokens;
    group group;
    if (work.items == ITEMS_ARE_GROUPS) {
        group = layout_group(&layout, matrix, static_cast<int>(index) % layout.group_count);
    } else {
        part part = find_part(work.schedule, index);
        matrix = static_cast<int>(part.batch);
        token += static_cast<int>(part.token_block) * work.schedule.part_tokens;
        if (work.schedule.experts.bands)
            end_token = static_cast<int>(part.token_block + part.tokens);
        group = {static_cast<int>(part.group), part.first, part.count};
    }
    k_chunk k_chunk =
        k_chunk_of(group, static_cast<int>(blockIdx.x % work.cluster), work.cluster, 0);
    return {{matrix, token, group.index * layout.group_rows},
            k_chunk.first,
            k_chunk.count,
            -1,
            end_token};
}

// Of one of the stacked tokens.
DEVICE const stream_source &source_of(const stream_work &work, int token) {
    return work.sources[work.source_count > 1 ? work.source_of[token] : 0];
}

// The x of one of the stacked tokens. Past the last token, it has no data.
struct TokenRow {
    const char *data;
    int64_t col_stride;
};

DEVICE TokenRow token_row(const stream_work &work, int batch, int token) {
    if (token >= work.tokens)
        return {};
    const stream_source &source = source_of(work, token);
    return {matrix_at(&source.x, batch, token - source.first, 0), source.x.col_stride};
}

// Of one of the work item's tokens. A token past the last gets the scales of the last.
DEVICE TokenScales token_scales(const stream_work &work, const WorkItem &item, int token) {
    token = min(item.corner.token + token, item.end_token - 1);
    const stream_source &source = source_of(work, token);
    return {source.group_scales, item.corner.batch, token - source.first};
}

// A feature outside every y, so that the first pass of warm_icache() stores nothing.
constexpr int NO_FEATURE = 2 * GEMM_MAX_LENGTH;
