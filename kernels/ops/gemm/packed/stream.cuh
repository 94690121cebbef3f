// What the streaming kernels share: a block's work item. stream_sums.cuh takes its sums to y.
//
// These kernels are not persistent: each block runs one work item. They are unrelated to
// Stream-K. The sums of a whole group go straight to y. Those of a K chunk wait in scratch memory,
// and reduce.cu adds them in the order of the K chunks; or on Hopper a cluster does the same in
// shared memory. A token's result does not depend on the other tokens.
#pragma once

#include "kernels/ops/gemm/packed/k_tile_reader.cuh"
#include "kernels/ops/gemm/packed/k_tile_scale.cuh"

struct WorkItem {
    Corner corner;
    int first, count; // its K tiles
    int slot;         // of its partial sums; or -1 if the complete sums go to y
};

DEVICE WorkItem work_item_of(const layout &layout, k_chunk k_chunk, int token) {
    return {{k_chunk.group / layout.group_count, token,
             k_chunk.group % layout.group_count * layout.group_rows},
            k_chunk.first,
            k_chunk.count,
            k_chunk.splits > 1 ? k_chunk.slot : -1};
}

// This block's work item, which may start past the last token. The blocks of a cluster divide one
// group's K tiles between them.
DEVICE WorkItem block_work_item(const stream_work &work, int tile_tokens) {
    const layout &layout = work.schedule.layout;
    uint32_t cluster = blockIdx.x / work.cluster;
    uint32_t index = work.first + cluster / work.token_tiles;
    int token = static_cast<int>(cluster % work.token_tiles) * tile_tokens;
    if (work.items == ITEMS_ARE_K_CHUNKS)
        return work_item_of(layout, layout_k_chunk(&layout, static_cast<int>(index)), token);
    int matrix = static_cast<int>(index) / layout.group_count;
    group group;
    if (work.items == ITEMS_ARE_GROUPS) {
        group = layout_group(&layout, matrix, static_cast<int>(index) % layout.group_count);
    } else {
        part part = schedule_part(&work.schedule, index);
        matrix = static_cast<int>(part.batch);
        token += static_cast<int>(part.token_block) * STREAM_PART_TOKENS;
        group = {static_cast<int>(part.group), part.first, part.count};
    }
    k_chunk k_chunk =
        k_chunk_of(group, static_cast<int>(blockIdx.x % work.cluster), work.cluster, 0);
    return {{matrix, token, group.index * layout.group_rows}, k_chunk.first, k_chunk.count, -1};
}

// What a K tile's sums are multiplied by, for one of the work item's tokens. A token past the last
// gets the scale of the last.
DEVICE float k_tile_scale(const stream_work &work, const WorkItem &item, int token, k_tile k_tile) {
    Corner at = item.corner;
    int i = 0;
    for (at.token = min(at.token + token, work.tokens - 1); at.token >= work.sources[i].out.tokens;)
        at.token -= work.sources[i++].out.tokens;
    return k_tile_scale(work.block_scales, work.sources[i].group_scales, at, k_tile);
}

// Calls body(false) and then body(true), from one copy of its code. The first call must have no
// effect: it pulls that code into the instruction cache while the block is waiting anyway. Those
// misses would otherwise hold up the end of a short kernel by microseconds.
template <class Body>
DEVICE void warm_icache(Body body) {
#pragma unroll 1
    for (int pass = 0; pass < 2; pass++) {
        asm volatile("" : "+r"(pass));
        body(uniform(pass) != 0);
    }
}

// A feature outside every y, so that the first pass of warm_icache() stores nothing.
constexpr int NO_FEATURE = 2 * GEMM_MAX_LENGTH;
