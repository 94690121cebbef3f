// What the streaming kernels share: a block's work item, and where its sums go.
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

// INT8's partial sums stay integers, held in a float's bits, until they are complete.
DEVICE void add_partials(float4 &sums, float4 terms, bool integers) {
    auto add = [=](float sum, float term) {
        return integers ? __int_as_float(__float_as_int(sum) + __float_as_int(term)) : sum + term;
    };
    sums = {add(sums.x, terms.x), add(sums.y, terms.y), add(sums.z, terms.z), add(sums.w, terms.w)};
}

// This block's work item, which may start past the last token.
DEVICE WorkItem block_work_item(const stream_work &work, int tile_tokens) {
    const layout &layout = work.schedule.layout;
    uint32_t index = work.first + blockIdx.x / work.token_tiles;
    int token = static_cast<int>(blockIdx.x % work.token_tiles) * tile_tokens;
    if (work.partials)
        return work_item_of(layout, layout_k_chunk(&layout, static_cast<int>(index)), token);
    part part = schedule_part(&work.schedule, index);
    return {{static_cast<int>(part.batch),
             static_cast<int>(part.token_block) * STREAM_PART_TOKENS + token,
             static_cast<int>(part.group) * layout.group_rows},
            part.first,
            part.count,
            -1};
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

template <class Format>
DEVICE float partial_sum(typename Format::Sum sum) {
    if constexpr (Format::X == BSK_I8)
        return __int_as_float(sum);
    else
        return Format::value_of(sum);
}

// This thread's four partial sums for eight tokens. Those for the next eight are a warp further on.
DEVICE float4 *partials_at(const stream_work &work, int slot, int cell_row, int token) {
    int chunks = (work.tokens + REDUCE_TOKENS - 1) / REDUCE_TOKENS;
    int chunk = (slot * (work.schedule.layout.group_rows / CELL_ROWS) + cell_row) * chunks +
                token / REDUCE_TOKENS;
    return reinterpret_cast<float4 *>(work.partials) + chunk * 2 * WARP + lane_id();
}

// Whether any of this thread's four sums from `token` on is wanted.
DEVICE bool has_tokens(const stream_work &work, int token) {
    return token + lane_id() % 4 * 2 < work.tokens;
}

// The epilogue of each source that has tokens in a warp's `Count` sums, which load() gives.
template <int Count, bool Scaled, class Load>
DEVICE void finish(const stream_work &work, Corner corner, Load load) {
#pragma unroll 1
    for (int i = 0; i < work.source_count && corner.token > -2 * Count;
         corner.token -= work.sources[i++].out.tokens) {
        const epilogue &out = work.sources[i].out;
        if (corner.token >= out.tokens)
            continue;
        float4 fours[Count / 4];
#pragma unroll
        for (int k = 0; k < Count / 4; k++)
            fours[k] = load(k);
        auto &values = reinterpret_cast<float(&)[Count]>(fours);
        if (Scaled && out.feature_scales.data) {
#pragma unroll
            for (float &value : values)
                value = work.integers ? static_cast<float>(__float_as_int(value)) : value;
            Scales<Count>(out, corner).apply(values);
        }
        epilogue_apply(values, out, corner);
        epilogue_store(values, out, corner);
    }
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

// For a block that shares its sums with no other.
struct NoReducer {
    static DEVICE bool is_my_turn(int) {
        return true;
    }

    static DEVICE float4 total(const float4 &mine) {
        return mine;
    }
};

// A block's sums in shared memory, where a loop can index them, in the order of Rows::features.
template <class Format, int Features, int Tokens>
struct SmemAccumulators {
    float4 fours[Features / CELL_ROWS][Tokens / 8][WARP];

    // Stores a warp's sums, which start at this feature and token of the tile.
    template <Rows Axis, int Count>
    DEVICE void store(const typename Format::Sum (&held)[Count], int feature, int token) {
        float sums[Count];
#pragma unroll
        for (int i = 0; i < Count; i++)
            sums[i] = partial_sum<Format>(held[i]);
        if constexpr (Axis == Rows::features) {
#pragma unroll
            for (int j = 0; j < Count / 4; j++)
                fours[feature / CELL_ROWS][token / 8 + j][lane_id()] = {
                    sums[4 * j], sums[4 * j + 1], sums[4 * j + 2], sums[4 * j + 3]};
        } else {
            auto *first =
                reinterpret_cast<float *>(
                    &fours[feature / CELL_ROWS][token / 8][lane_id() % 4 * 8 + lane_id() / 8]) +
                lane_id() / 4 % 2;
#pragma unroll
            for (int i = 0; i < Count; i++)
                first[4 * ((i / 8 * (Tokens / 8) + i / 2 % 2) * WARP + i % 2 * 4) + i / 4 % 2 * 2] =
                    sums[i];
        }
    }

    // Each warp writes some rows of cells: to y through the epilogue, or to the partial sums.
    template <class ClusterReducer = NoReducer>
    DEVICE void write_out(const stream_work &work, const WorkItem &item, int warp, int warps,
                          ClusterReducer reducer = {}) const {
        constexpr int AT_ONCE = Tokens < 32 || Format::SCALED ? 16 : 32;
        int tokens = min(Tokens, work.tokens - item.corner.token);
#pragma unroll 1
        for (int cell_row = warp; cell_row < Features / CELL_ROWS; cell_row += warps) {
#pragma unroll 1
            for (int token = 0; token < tokens; token += AT_ONCE) {
                Corner corner = item.corner.moved<Rows::features>(cell_row * CELL_ROWS, token);
                auto load = [&](int k) {
                    return reducer.total(fours[cell_row][token / 8 + k][lane_id()]);
                };
                if (!reducer.is_my_turn(cell_row + token / AT_ONCE))
                    continue;
                if (item.slot < 0) {
                    finish<AT_ONCE / 2, Format::SCALED>(work, corner, load);
                    continue;
                }
                float4 *to = partials_at(work, item.slot, cell_row, corner.token);
#pragma unroll
                for (int k = 0; k < AT_ONCE / 8; k++)
                    if (has_tokens(work, corner.token + 8 * k))
                        to[k * WARP] = load(k);
            }
        }
    }
};
