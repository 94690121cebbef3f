// What every decode kernel knows: its segments, the tile in shared memory, and where results go.
#pragma once

#include "kernels/common/ptx.cuh"
#include "kernels/ops/mla_decode/launch.h"

constexpr float LOG2_E = 1.4426950408889634F;
constexpr float LN_2 = 0.6931471805599453F;

// The running maximum of a row that has seen no logit. It is finite so differences are never NaN.
constexpr float NO_LOGIT = -3e38F;

// Rows of 576 16-bit channels, as nine swizzled panels of 64. The last is RoPE.
constexpr int PANELS = MLA_CHANNELS / 64;
constexpr int ROPE_PANEL = PANELS - 1;

template <int Rows>
struct Panels {
    alignas(1024) char panel[PANELS][Rows * 128];

    // A row has 72 chunks of 16 bytes.
    DEVICE uint4 &chunk(int row, int index) {
        return *reinterpret_cast<uint4 *>(panel[index / 8] + swizzled(row, index % 8));
    }
};

using Tile = Panels<MLA_TILE>;
constexpr int PANEL_BYTES = sizeof(Tile) / PANELS;

// A bit for each token of a tile. Each of the eight warps that load it writes one byte.
union TokenMask {
    uint8_t by_warp[MLA_TILE / 8];
    uint2 words;

    // Lane l has a vote for the warp's token l % 8.
    DEVICE void store(int warp, bool vote) {
        uint32_t votes = __ballot_sync(ALL_LANES, vote);
        votes |= votes >> 16;
        if (lane_id() == 0)
            by_warp[warp] = static_cast<uint8_t>(votes | votes >> 8);
    }

    DEVICE bool has(int token) const {
        return (token < 32 ? words.x : words.y) >> token % 32 & 1;
    }

    DEVICE bool any() const {
        return words.x | words.y;
    }
};

// What stands in for a token that is not there.
static __device__ const uint4 no_token[2 * MLA_LATENT / sizeof(uint4)] = {};

DEVICE const char *token_in(const lines &cached, mla_slot slot) {
    return slot.page < 0 ? reinterpret_cast<const char *>(no_token)
                         : lines_at(&cached, slot.page, slot.place, 0);
}

DEVICE uint4 load_chunk(const char *from, int index) {
    return __ldca(reinterpret_cast<const uint4 *>(from) + index);
}

// Zeroes the values of a tile's tokens from `first` on, with a warpgroup. Their weights are zero,
// but a slot that is not in use may hold NaN.
DEVICE void clear_values(Tile &tile, int first) {
    int thread = static_cast<int>(threadIdx.x % WARPGROUP);
#pragma unroll 1
    for (int token = first; token < MLA_TILE; token += 2)
        tile.chunk(min(token + thread / 64, MLA_TILE - 1), thread % 64) = {};
}

// A kernel's parameters: as much of an mla_works as it has room for.
template <int Room>
struct Works {
    int32_t count;
    mla_work jobs[Room];

    // This block's, in an attention kernel.
    DEVICE const mla_work &own() const {
        int job = 0;
        while (Room > 1 && job + 1 < count &&
               static_cast<int>(blockIdx.x) >= jobs[job + 1].first_block)
            job++;
        return jobs[job];
    }
};
static_assert(sizeof(Works<MERGED_JOBS>) == sizeof(mla_works));

DEVICE int worker_id(const mla_work &work) {
    return (static_cast<int>(blockIdx.x) - work.first_block) / work.groups;
}

DEVICE int group_id(const mla_work &work) {
    return static_cast<int>(blockIdx.x) % work.groups;
}

DEVICE char *row_of(const mla_work &work, const lines &lines, int sequence, int row) {
    return mla_at(&work.decode, &lines, sequence, row / work.decode.heads, row % work.decode.heads);
}

// A large batch usually gives each worker the sequence with its number. So while the schedule is
// being written, L2 fetches the start of that one. A bad index is left for later to report.
DEVICE void prefetch_likely_start(const mla_work &work) {
    const mla_decode &decode = work.decode;
    int sequence = worker_id(work);
    int token = static_cast<int>(threadIdx.x);
    if (sequence >= decode.sequences || group_id(work) > 0 || token >= MLA_TILE)
        return;
    int length = mla_fetch_length(&decode, sequence);
    mla_entry entry = mla_fetch_entry(&decode, sequence, decode.table.longest, token);
    for (int at = 0; token < work.rows && at < 2 * MLA_LATENT; at += 128)
        prefetch_line(row_of(work, decode.q, sequence, token) + at);
    mla_slot slot = mla_check_entry(&decode, sequence, entry, nullptr);
    if (token < length && slot.page >= 0)
        for (int at = 0; at < mla_latent_bytes(decode.cache.format); at += 128)
            prefetch_line(lines_at(&decode.cache.latent, slot.page, slot.place, 0) + at);
}

// In this order, so that the reduction finds the schedule complete too.
DEVICE void wait_for_schedule(const mla_work &work) {
    prefetch_likely_start(work);
    __syncwarp();
    wait_for_previous_kernel();
    let_next_kernel_start();
}

DEVICE mla_segment uniform(const mla_segment &segment) {
    return {uniform(segment.sequence), uniform(segment.length), uniform(segment.first),
            uniform(segment.end), uniform(segment.partial)};
}

DEVICE mla_segment first_segment(const mla_work &work) {
    return uniform(work.schedule->first_segments[worker_id(work)]);
}

DEVICE mla_segment segment_after(const mla_work &work, const mla_segment &segment) {
    int sequence = segment.sequence + 1;
    int chunk = segment.partial + work.workers;
    mla_segment next = {};
    if (work.chunks && chunk < work.schedule->chunk_count)
        next = work.chunks[chunk];
    else if (!work.chunks && sequence < work.decode.sequences)
        next = mla_segment_of(sequence, work.sequences[sequence], worker_id(work),
                              work.schedule->tiles_per_worker);
    return uniform(next);
}

// Goes through a worker's tiles, segment after segment.
struct TileWalk {
    mla_segment segment;
    int tile;

    DEVICE explicit TileWalk(const mla_work &work)
        : segment(first_segment(work)), tile(segment.first) {
    }

    DEVICE bool done() const {
        return !mla_segment_exists(segment);
    }

    DEVICE void advance(const mla_work &work) {
        if (++tile == segment.end) {
            segment = segment_after(work, segment);
            tile = segment.first;
        }
    }
};

DEVICE float *final_lse(const mla_work &work, int sequence, int row) {
    return reinterpret_cast<float *>(row_of(work, work.decode.lse, sequence, row));
}

// Where a row of a segment goes: to the job's outputs if the segment is whole, else to FP32 partial
// results.
struct Destination {
    char *out;  // null for a row past the last
    float *lse; // null if there is nowhere

    static DEVICE Destination whole(const mla_work &work, const mla_segment &segment, int row) {
        return {row_of(work, work.decode.out, segment.sequence, row),
                work.decode.lse.data ? final_lse(work, segment.sequence, row) : nullptr};
    }

    static DEVICE Destination partial(const mla_work &work, const mla_segment &segment, int row) {
        int at = segment.partial * work.rows + row;
        return {reinterpret_cast<char *>(work.partial_out + at * MLA_LATENT),
                work.partial_lse + at};
    }

    static DEVICE Destination of(const mla_work &work, const mla_segment &segment, int row) {
        if (row >= work.rows)
            return {};
        return mla_segment_is_whole(segment) ? whole(work, segment, row)
                                             : partial(work, segment, row);
    }

    // `row_max` is in base 2, and `total` sums the weights relative to it.
    DEVICE void store_lse(const mla_segment &segment, float row_max, float total) const {
        if (lse)
            *lse = (row_max + __log2f(total)) * (mla_segment_is_whole(segment) ? LN_2 : 1);
    }
};

// What turns a row's sums into its output. A row that has seen no token gives zeros.
DEVICE float normaliser(float total) {
    return total == 0 ? 0 : __fdividef(1, total);
}
