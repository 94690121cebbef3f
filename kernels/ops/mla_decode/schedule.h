/*
 * How a decode is shared among the card's multiprocessors, worked out on the device.
 *
 * A sequence is read in tiles of 64 tokens. A worker is one block for each group of rows, and takes
 * a segment of a sequence at a time. A segment that is a whole sequence goes straight to the
 * output. Any other gives a partial result, and a last kernel reduces those. There are two
 * schedules:
 *
 * Balanced. The sequences' tiles are laid end to end along one line, and each worker takes the next
 * tiles_per_worker of them. Only its first and last segments can be less than whole, so scratch
 * memory needs just two partial results a worker, whatever the lengths.
 *
 * Batch-invariant. A sequence's length alone decides how it is cut into segments, which are called
 * chunks here. The workers take the chunks in turn, and each chunk has a partial result.
 */
#pragma once

#include "kernels/ops/mla_decode/decode.h"

enum {
    MLA_TILE = 64,
    MLA_WIDE_ROWS = 64,   /* in a group of the wide kernel */
    MLA_NARROW_ROWS = 32, /* the most in a group of the narrow one, on a 16-bit cache */
    MLA_MAX_WORKERS = 256,
    MLA_START_COST = 1,               /* in tiles: of starting and finishing a segment */
    MLA_REDUCE_COST = 4,              /* of writing partial results and reducing them */
    MLA_MOST_TILES_PER_WORKER = 512,  /* in one launch, unless a single sequence needs more */
    MLA_MOST_PARTIAL_ROWS = 60 << 10, /* in one launch */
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
    int32_t partial;    /* the index of its partial result, if it is not whole */
};

/* In the balanced schedule. */
HOST_DEVICE int32_t mla_partial_index(int32_t worker, bool starts_sequence) {
    return 2 * worker + starts_sequence;
}

HOST_DEVICE struct mla_segment mla_segment_of(int32_t index, struct mla_sequence sequence,
                                              int32_t worker, int32_t tiles_per_worker) {
    int32_t from = worker * tiles_per_worker - sequence.start;
    struct mla_segment segment = {
        index, sequence.length, from > 0 ? from : 0,
        (int32_t)min64(mla_tiles(sequence.length), from + tiles_per_worker),
        mla_partial_index(worker, from <= 0)};
    return segment;
}

HOST_DEVICE bool mla_segment_exists(struct mla_segment segment) {
    return segment.first < segment.end;
}

HOST_DEVICE bool mla_segment_is_whole(struct mla_segment segment) {
    return segment.first == 0 && segment.end == mla_tiles(segment.length);
}

/* A sequence that has several segments: those of these workers, or these chunks. */
struct mla_split {
    int32_t sequence, first, last;
};

HOST_DEVICE struct mla_split mla_split_of(int32_t index, struct mla_sequence sequence,
                                          int32_t tiles_per_worker) {
    // NOLINTNEXTLINE(clang-analyzer-core.*): every sequence has a tile, so the divisor is not 0
    struct mla_split split = {index, sequence.start / tiles_per_worker,
                              (sequence.start + mla_tiles(sequence.length) - 1) / tiles_per_worker};
    return split;
}

/*
 * The most chunks of a sequence that is no longer than this. More of them suit a sequence that is
 * alone on the card, and fewer suit one in company. The square root loses least in either case.
 */
HOST_DEVICE int32_t mla_most_chunks(int32_t length, int32_t rows) {
    enum { MOST_CHUNKS = 128, SEQUENCE_PARTIAL_ROWS = 8192 };
    int32_t tiles = mla_tiles(length);
    float per_root = rows > MLA_NARROW_ROWS ? 2 : 6; /* more rows make a partial result dearer */
    int32_t wanted = (int32_t)ceilf(per_root * sqrtf((float)tiles));
    return (int32_t)min64(min64(wanted, tiles), min64(MOST_CHUNKS, SEQUENCE_PARTIAL_ROWS / rows));
}

HOST_DEVICE int32_t mla_chunk_tiles(int32_t length, int32_t rows) {
    return (mla_tiles(length) - 1) / mla_most_chunks(length, rows) + 1;
}

HOST_DEVICE int32_t mla_chunks(int32_t length, int32_t rows) {
    return (mla_tiles(length) - 1) / mla_chunk_tiles(length, rows) + 1;
}

/* Chunk `index` of the job. The sequence's `start` is its first chunk. */
HOST_DEVICE struct mla_segment mla_chunk_of(int32_t number, struct mla_sequence sequence,
                                            int32_t index, int32_t rows) {
    int32_t tiles = mla_chunk_tiles(sequence.length, rows);
    int32_t first = (index - sequence.start) * tiles;
    struct mla_segment chunk = {number, sequence.length, first,
                                (int32_t)min64(mla_tiles(sequence.length), first + tiles), index};
    return chunk;
}

/* The most sequences that a batch-invariant launch has room for. */
static inline int32_t mla_chunked_sequences(const struct mla_decode *decode) {
    int32_t rows = mla_rows(decode);
    int32_t partial_rows = mla_most_chunks(decode->table.longest, rows) * rows;
    return (int32_t)min64(MLA_MOST_PARTIAL_ROWS / partial_rows, MLA_MAX_WORKERS);
}

/* Written by the first kernel, from its own copy of the lengths. */
struct mla_schedule {
    int32_t tiles_per_worker, chunk_count; /* it has one or the other */
    int32_t split_count;
    struct mla_segment first_segments[MLA_MAX_WORKERS];
    struct mla_split splits[MLA_MAX_WORKERS];
};
