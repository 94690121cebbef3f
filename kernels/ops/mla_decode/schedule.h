/*
 * How a decode is shared among the card's multiprocessors, worked out on the device.
 *
 * The sequences' tiles of 64 tokens are laid end to end along one line, and each worker takes the
 * next tiles_per_worker of them. A worker is one block for each group of rows. What a worker has of
 * one sequence is a segment. A segment that is a whole sequence goes straight to the output. Only a
 * worker's first and last segments can be less than whole, so scratch memory needs just two partial
 * results a worker, whatever the lengths. A last kernel reduces them.
 */
#pragma once

#include "kernels/ops/mla_decode/decode.h"

enum {
    MLA_TILE = 64,
    MLA_MAX_WORKERS = 256,
    MLA_START_COST = 1,              /* in tiles: of starting and finishing a segment */
    MLA_REDUCE_COST = 4,             /* of writing partial results and reducing them */
    MLA_MOST_TILES_PER_WORKER = 512, /* in one launch, unless a single sequence needs more */
};

/* A sequence's tiles. An empty sequence has one too, so that some worker writes its zeros. */
HOST_DEVICE int32_t mla_tiles(int32_t length) {
    return length ? (length + MLA_TILE - 1) / MLA_TILE : 1;
}

struct mla_line {
    int32_t tiles_per_worker;   /* gaps and padding included */
    int32_t gap;                /* idle tiles after each sequence, for MLA_START_COST */
    int32_t tiles_per_sequence; /* if not 0: each is padded to this, and none is split */
};

HOST_DEVICE struct mla_line mla_line_for(int32_t batch, int32_t tiles, int32_t most_tiles,
                                         int32_t workers) {
    struct mla_line split = {0, tiles > workers ? MLA_START_COST : 0, 0};
    split.tiles_per_worker = (tiles + (batch - 1) * split.gap + workers - 1) / workers;
    struct mla_line whole = {0, 0, most_tiles + split.gap};
    whole.tiles_per_worker = (batch + workers - 1) / workers * whole.tiles_per_sequence;
    return whole.tiles_per_worker <= split.tiles_per_worker + MLA_REDUCE_COST ? whole : split;
}

HOST_DEVICE int32_t mla_room(struct mla_line line, int32_t length) {
    return line.tiles_per_sequence ? line.tiles_per_sequence : mla_tiles(length) + line.gap;
}

struct mla_sequence {
    int32_t start, length;
};

struct mla_segment {
    int32_t sequence, length;
    int32_t first, end; /* its tiles. If it has none, the worker is done */
};

HOST_DEVICE struct mla_segment mla_segment_of(int32_t index, struct mla_sequence sequence,
                                              int32_t worker, int32_t tiles_per_worker) {
    int32_t from = worker * tiles_per_worker - sequence.start;
    struct mla_segment segment = {
        index, sequence.length, from > 0 ? from : 0,
        (int32_t)min64(mla_tiles(sequence.length), from + tiles_per_worker)};
    return segment;
}

HOST_DEVICE bool mla_segment_exists(struct mla_segment segment) {
    return segment.first < segment.end;
}

HOST_DEVICE bool mla_segment_is_whole(struct mla_segment segment) {
    return segment.first == 0 && segment.end == mla_tiles(segment.length);
}

HOST_DEVICE int32_t mla_partial_index(int32_t worker, bool starts_sequence) {
    return 2 * worker + starts_sequence;
}

/* A sequence that several workers share. */
struct mla_split {
    int32_t sequence, first_worker, last_worker;
};

HOST_DEVICE struct mla_split mla_split_of(int32_t index, struct mla_sequence sequence,
                                          int32_t tiles_per_worker) {
    // NOLINTNEXTLINE(clang-analyzer-core.*): every sequence has a tile, so the divisor is not 0
    struct mla_split split = {index, sequence.start / tiles_per_worker,
                              (sequence.start + mla_tiles(sequence.length) - 1) / tiles_per_worker};
    return split;
}

/* Written by the first kernel, from its own copy of the lengths. */
struct mla_schedule {
    int32_t tiles_per_worker, split_count;
    struct mla_segment first_segments[MLA_MAX_WORKERS];
    struct mla_split splits[MLA_MAX_WORKERS];
    struct mla_sequence sequences[MLA_MAX_BATCH];
};
