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

// Zeroes the values of a tile's tokens from `first` on, with a warpgroup. Their weights are zero,
// but a slot that is not in use may hold NaN.
DEVICE void clear_values(Tile &tile, int first) {
    int thread = static_cast<int>(threadIdx.x % WARPGROUP);
#pragma unroll 1
    for (int token = first; token < MLA_TILE; token += 2)
        tile.chunk(min(token + thread / 64, MLA_TILE - 1), thread % 64) = {};
}

DEVICE int worker_id(const mla_work &work) {
    return static_cast<int>(blockIdx.x) / work.groups;
}

DEVICE int group_id(const mla_work &work) {
    return static_cast<int>(blockIdx.x) % work.groups;
}

// A large batch usually gives each worker the sequence with its number. So while the schedule is
// being written, L2 fetches the start of that one. A bad index is left for later to report.
DEVICE void prefetch_likely_start(const mla_mapped_work &p) {
    const mla_decode &decode = p.work.decode;
    int sequence = worker_id(p.work);
    int token = static_cast<int>(threadIdx.x);
    if (sequence >= decode.batch || group_id(p.work) > 0 || token >= MLA_TILE)
        return;
    int length = read_once(lines_at(&decode.lengths, sequence, 0, 0));
    mla_entry entry = mla_fetch_entry(&decode, sequence, decode.longest, token);
    for (int at = 0; token < p.work.rows && at < 2 * MLA_LATENT; at += 128)
        prefetch_line(lines_at(&decode.q, sequence, token / decode.heads, token % decode.heads) +
                      at);
    if (token < length && mla_page_exists(&decode.cache, entry.unchecked_page))
        for (int at = 0; at < mla_latent_bytes(decode.cache.format); at += 128)
            prefetch_line(lines_at(&decode.cache.latent, entry.unchecked_page, entry.place, 0) +
                          at);
}

// In this order, so that the reduction finds the schedule complete too.
DEVICE void wait_for_schedule(const mla_mapped_work &p) {
    prefetch_likely_start(p);
    __syncwarp();
    wait_for_previous_kernel();
    let_next_kernel_start();
}

DEVICE mla_segment uniform(const mla_segment &segment) {
    return {uniform(segment.sequence), uniform(segment.length), uniform(segment.first),
            uniform(segment.end)};
}

DEVICE mla_segment first_segment(const mla_work &work) {
    return uniform(work.schedule->first_segments[worker_id(work)]);
}

DEVICE mla_segment segment_after(const mla_work &work, int sequence) {
    if (++sequence == work.decode.batch)
        return {};
    return uniform(mla_segment_of(sequence, work.schedule->sequences[sequence], worker_id(work),
                                  work.schedule->tiles_per_worker));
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
            segment = segment_after(work, segment.sequence);
            tile = segment.first;
        }
    }
};

DEVICE char *row_of(const mla_work &work, const lines &lines, int sequence, int row) {
    return lines_at(&lines, sequence, row / work.decode.heads, row % work.decode.heads);
}

DEVICE int partial_row(const mla_work &work, int worker, bool starts_sequence, int row) {
    return mla_partial_index(worker, starts_sequence) * work.rows + row;
}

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
        int at = partial_row(work, worker_id(work), segment.first == 0, row);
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
