/* Divides a product with a packed weight into parts, and puts them in order. */
#pragma once

#include "kernels/formats/layout.h"
#include "kernels/ops/gemm/gemm.h"
#include "kernels/ops/gemm/packed/expert_tiles.h"

BEGIN_C_LINKAGE

enum { STREAM_PART_TOKENS = 384, SPLIT_SCRATCH_BYTES = 64 << 20, COPIED_X_BYTES = 64 << 20 };

/* What split-K needs of scratch memory. */
static inline int64_t partial_sum_bytes(const struct packed_weight *weight, int64_t tokens) {
    return 4 * tokens * weight->split_k.split_k_chunks * weight->form.group_rows;
}

/* What a copy of some tokens needs, for a kernel that cannot read x where it lies. */
static inline int64_t aligned_x_bytes(const struct gemm *gemm, int64_t tokens) {
    return tokens * round_up(gemm->depth, 16) * dtype_size(gemm->x.dtype);
}

static inline int64_t whole_x_bytes(const struct gemm *gemm) {
    return aligned_x_bytes(gemm, (int64_t)gemm->batch * gemm->out.tokens);
}

static inline bool x_can_be_copied(const struct gemm *gemm) {
    return whole_x_bytes(gemm) <= COPIED_X_BYTES;
}

/* The tokens that a coarse tile can have on Hopper, in each kernel. */
#define STREAM_WIDTHS(X, ...)                                                                      \
    X(16, __VA_ARGS__), X(32, __VA_ARGS__), X(64, __VA_ARGS__), X(96, __VA_ARGS__),                \
        X(128, __VA_ARGS__)
#define PERSISTENT_WIDTHS(X, ...)                                                                  \
    X(96, __VA_ARGS__), X(128, __VA_ARGS__), X(160, __VA_ARGS__), X(192, __VA_ARGS__),             \
        X(256, __VA_ARGS__)
#define WIDTH_ALONE(tokens, ...) tokens

/* A scattered K tile takes so long to expand that it has wider streaming tiles too. */
#define SCATTERED_STREAM_WIDTHS(X, ...) X(192, __VA_ARGS__), X(256, __VA_ARGS__)

/* The narrower ones have room to overlap two K tiles on Hopper, so their stages come in pairs. */
FOLDABLE bool stream_takes_pairs(bool expands, int64_t tile_tokens) {
    return expands && tile_tokens <= GEMM_FEW_TOKENS;
}

static inline bool has_tile_widths(const struct packed_weight *weight) {
    return weight->form.group_rows == COARSE_GROUP && weight->form.scattered != COO;
}

/* The most tokens in one block's tile, in a persistent kernel. */
HOST_DEVICE int32_t persistent_tokens(int32_t group_rows) {
    return 32768 / group_rows;
}

/* The most tokens that a block of any streaming kernel has room for. */
static inline int32_t stream_tokens(const struct packed_weight *weight) {
    return weight->form.group_rows == COARSE_GROUP ? 128 : 64;
}

/*
 * Without split-K, a part is one or two groups by a block of tokens. Parts that run at the same
 * time share their operands in L2, and the heaviest come first: they are numbered by matrix, then
 * by band of groups, then by tokens, then by group.
 *
 * A grouped product's parts follow its list of tiles instead. They start at any token, so its
 * `part_tokens` is 1.
 */
struct tile_schedule {
    struct layout layout;
    int32_t part_groups, part_tokens;
    int32_t rows;         /* of parts, in one matrix */
    int32_t band_rows;    /* the last band may have fewer */
    int32_t token_blocks; /* of one matrix */
    int32_t wave_blocks;  /* about how many of them run at the same time; a power of two */
    bool shared;          /* one matrix serves the whole batch */
    struct expert_tiles experts;
};

struct tile_schedule tile_schedule_for(const struct gemm *gemm);
int64_t packed_parts(const struct gemm *gemm);
struct cost packed_cost(const struct gemm *gemm);

/* Such products can share a launch if they have one weight, one type of x and few tokens in all. */
bool packed_can_merge(const struct gemm *gemm);

/* `first` and `count` are a group's K tiles. A second group follows it, in y and in the K tiles. */
struct part {
    int32_t first, count;
    uint64_t group : 18, token_block : 20, batch : 16;
    uint64_t tokens : 10; /* in a grouped product */
};

HOST_DEVICE struct part part_of(struct group group, int32_t batch, int32_t token_block,
                                int32_t tokens) {
    struct part part = {group.first,
                        group.count,
                        (uint32_t)group.index & 0x3FFFF,
                        (uint32_t)token_block & 0xFFFFF,
                        (uint32_t)batch & 0xFFFF,
                        (uint32_t)tokens & 0x3FF};
    return part;
}

HOST_DEVICE struct part schedule_part(const struct tile_schedule *schedule, uint32_t index) {
    uint32_t matrix_parts = (uint32_t)(schedule->rows * schedule->token_blocks);
    uint32_t band_parts = (uint32_t)(schedule->band_rows * schedule->token_blocks);
    uint32_t batch = index / matrix_parts;
    uint32_t first_row = index % matrix_parts / band_parts * (uint32_t)schedule->band_rows;
    uint32_t in_band = index % matrix_parts % band_parts;
    uint32_t rows = (uint32_t)min64(schedule->band_rows, schedule->rows - (int32_t)first_row);
    struct group group =
        layout_group(&schedule->layout, schedule->shared ? 0 : (int32_t)batch,
                     (int32_t)(first_row + in_band % rows) * schedule->part_groups);
    return part_of(group, (int32_t)batch, (int32_t)(in_band / rows), 0);
}

/*
 * With split-K, a job runs in rounds. Each multiplies the weight by the tokens of up to MERGED_JOBS
 * sources: merged jobs or, if the weight is one matrix, members of one job's batch. A part is some
 * K chunks of a round, and the first part has those of every split group.
 */
struct round {
    struct gemm sources[MERGED_JOBS];
    int count;
    struct range k_chunks;
};

static inline int64_t round_tokens(const struct round *round) {
    int64_t tokens = 0;
    for (int i = 0; i < round->count; i++)
        tokens += round->sources[i].out.tokens;
    return tokens;
}

/* Takes one round off the front of `parts`, which must not be empty. Merged jobs have one round. */
void round_take(const struct gemm *gemm, int count, struct range *parts, struct round *round);

END_C_LINKAGE
