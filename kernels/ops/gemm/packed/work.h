/* The parameters of the kernels for packed weights. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/common/tensor_map.h"
#include "kernels/formats/grouped/layout.h"
#include "kernels/ops/gemm/packed/tile_schedule.h"

/* For the persistent kernels, which run many tokens on Hopper. */
struct persistent_work {
    struct tensor_map x, y, w; /* the last only if the weight is dense */
    struct tensor_map y_rest;  /* for a tile's last tokens, if they are fewer than a box has */
    struct tile_schedule schedule;
    struct grouped_layout shape; /* of a tile. Only a grouped format has more than its bytes */
    struct epilogue out;
    struct matrix block_scales, group_scales;
    unsigned *claimed;
    uint32_t first_part, parts;
    int cluster_tokens, blocks; /* of a cluster: those along the tokens, and all */
    bool y_maps;                /* TMA can store y */
};

enum { STREAM_MOST_STAGES = 16, HEADER_BYTES = 1024 }; /* before the stages, on Hopper */

/* The most sources that a Hopper tile of this many tokens takes, in its usual kernel. */
FOLDABLE int tile_sources(int tokens) {
    return tokens < 64 ? tokens / 4 : tokens <= GEMM_FEW_TOKENS ? MERGED_JOBS : 1;
}

enum { MERGED_TILE_TOKENS = 16 }; /* this tile has a second kernel, which takes every source */

/* How many blocks with a coarse Hopper tile fit a multiprocessor's registers. */
FOLDABLE int stream_blocks(int tokens, bool widens, bool promotes, bool expands) {
    if (expands)
        return tokens == MERGED_TILE_TOKENS ? 2 : 1;
    if (tokens <= (widens ? 16 : 32))
        return 3;
    return tokens <= (promotes ? 64 : widens ? 96 : 128) ? 2 : 1;
}

struct stream_source {
    struct matrix x;
    struct epilogue out;
    struct matrix group_scales;
    int first; /* of its tokens, among all of them */
};

enum stream_items { ITEMS_ARE_K_CHUNKS, ITEMS_ARE_GROUPS, ITEMS_ARE_PARTS };

/* For the streaming kernels. A source is one product's x and y; the sources' tokens are stacked. */
struct stream_work {
    struct tile_schedule schedule;
    int source_count, tokens;
    struct grouped_layout shape; /* as for the persistent kernels */
    enum stream_items items;
    uint32_t first;  /* of the launch's items */
    int token_tiles; /* of each item */
    int cluster;     /* the blocks that share each tile, and add their sums up. 1 for K chunks */
    float *partials; /* for the K chunks of split groups */
    bool integers;   /* the sums are integers until the epilogue */
    struct matrix block_scales;
    uint8_t source_of[GEMM_FEW_TOKENS]; /* each token's. More tokens have just one source */
    struct stream_source sources[MERGED_JOBS];
};

enum { REDUCE_THREADS = 256, SUMS_PADDING = 4 }; /* after each token's sums, in shared memory */

BEGIN_C_LINKAGE

struct grouped_layout tile_shape_of(const struct packed_weight *weight);

/* For the items from `first` on, with no cluster. The caller sets `token_tiles`. */
struct stream_work stream_work_of(const struct gemm *sources, int count, int64_t first,
                                  float *partials);

END_C_LINKAGE

struct stream_sm80_work {
    struct stream_work work;
    struct matrix w;
    int depth;
    bool x_aligned;
};

struct stream_sm90_work {
    CUtensorMap w, x; /* if the weight is dense, and if there is just one source */
    int x_batch_step; /* 0 if one matrix serves the whole batch, and else 1 */
    int depth;
    int stages, stage_bytes, x_bytes; /* x_bytes is one stage's */
    struct stream_work work;          /* last, so that a kernel can do without its last sources */
};

/* The shared memory for a K tile's weights. E4M3 strips are followed by a scale for each token. */
FOLDABLE int k_tile_room(bsk_dtype dtype, int tile_bytes) {
    if (tile_bytes)
        return (2 * tile_bytes + 1023) / 1024 * 1024;
    return K_TILE_BYTES + (dtype == BSK_E4M3 ? 1024 : 0);
}
