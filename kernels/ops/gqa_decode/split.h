/*
 * How a GPU divides attention among its blocks. A block has one kv head of a sequence, a tile of
 * the rows that attend to it, and one split of the keys. A row is a query token's head. If there
 * are several splits, a second kernel merges their partial results.
 *
 * The division depends on the job alone, so neither merging nor time slices change a bit.
 */
#pragma once

#include "kernels/ops/gqa_decode/gqa_decode.h"

enum {
    GQA_BLOCK_KEYS = 64,  /* that a block takes at a time */
    GQA_LONG_SPLIT = 4096 /* keys. A longer split would hold up the end of the kernel */
};

struct gqa_split {
    int32_t row_tiles;
    struct divisor filling, most; /* the splits that would fill a card, and those that have room */
    int32_t count;                /* that the longest possible sequence needs */
};

/* The keys in each split of a sequence, which must have some. */
HOST_DEVICE int32_t gqa_split_keys(struct gqa_split split, int32_t keys) {
    int32_t even = divide(keys - 1, split.filling) + 1;
    int32_t least = divide(keys - 1, split.most) + 1;
    int32_t wanted = even < GQA_LONG_SPLIT ? even : GQA_LONG_SPLIT;
    return ((wanted > least ? wanted : least) + GQA_BLOCK_KEYS - 1) / GQA_BLOCK_KEYS *
           GQA_BLOCK_KEYS;
}

/* A row's partial result is this, and a sum for each channel. */
struct __attribute__((aligned(8))) gqa_softmax {
    float largest; /* logit, in base 2 */
    float weight;  /* of its keys, relative to that. If this is 0, the sums are not written */
};

/* For the sequences of one chunk. The partial results of a merged launch then fit in 96 MiB. */
static inline struct gqa_split gqa_split_for(const struct gqa_decode *decode) {
    enum { FILLING_BLOCKS = 256, MOST_SPLITS = 64, TOKEN_SUMS = 1 << 16, LEAST_TOKENS = 8 };
    const struct paged_cache *cache = &decode->cache;
    int64_t sequences = min64(cache->batch, GQA_CHUNK_SEQUENCES);
    int64_t tokens = sequences * cache->tokens;
    int64_t room = TOKEN_SUMS * min64(max64(tokens, LEAST_TOKENS), GEMM_FEW_TOKENS);
    int64_t keys = min64(cache->most_length, (int64_t)decode->window + cache->tokens - 1);
    int64_t row_tiles = ceil_div(gqa_rows(cache), gqa_tile_rows(cache));
    int64_t most = min64(max64(room / (tokens * cache->heads * cache->channels), 1), MOST_SPLITS);
    int64_t filling =
        min64(max64(FILLING_BLOCKS / (sequences * cache->kv_heads * row_tiles), 1), most);
    int64_t count = min64(min64(max64(filling, ceil_div(keys, GQA_LONG_SPLIT)), most),
                          ceil_div(max64(keys, 1), GQA_BLOCK_KEYS));
    return (struct gqa_split){(int32_t)row_tiles, divisor_of(filling), divisor_of(most),
                              (int32_t)count};
}
