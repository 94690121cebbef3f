// The wide kernel's loader (wide.cuh) for any cache, page size or list of slots.
//
// Each warp has eight tokens of a tile. It copies their bytes into their own rows of the stage,
// with asynchronous copies, and one stage later expands them in place. So it needs few registers,
// and no memory beside the ring. Of the panels that some codes expand to, they wait in the last.
#pragma once

#include "kernels/ops/mla_decode/expand.cuh"
#include "kernels/ops/mla_decode/wide.cuh"

// Eight neighbouring lanes copy 128 bytes of a token into its row of a panel.
struct RowCopy {
    uint32_t to; // in panel 0
    const char *from;

    DEVICE void copy(int panel, int offset, int chunks = 8) const {
        if (lane_id() % 8 < chunks)
            copy_async(to + panel * PANEL_BYTES, from + offset);
    }
};

// How a token of each format gets into a tile. expand() takes lanes as expand.cuh does.
template <bsk_dtype Type, mla_format Format>
struct InPlace;

template <bsk_dtype Type>
struct InPlace<Type, MLA_16BIT> {
    static DEVICE void copy(RowCopy latent) {
#pragma unroll
        for (int panel = 0; panel < ROPE_PANEL; panel++)
            latent.copy(panel, 128 * panel);
    }
};

template <>
struct InPlace<BSK_BF16, MLA_FP8> {
    static DEVICE void copy(RowCopy token) {
#pragma unroll
        for (int group = 0; group < FP8_GROUPS; group++)
            token.copy(2 * group + 1, FP8_GROUP * group);
        token.copy(0, FP8_SCALES_AT, 1);
        token.copy(ROPE_PANEL, FP8_ROPE_AT);
    }

    // The power of two that the tile takes from a scale, as e4m3_bits() needs it; and the rest.
    static DEVICE uint32_t split(float scale, float &rest) {
        constexpr uint32_t SIGN = 1U << 31;
        uint32_t sign = __float_as_uint(scale) & SIGN;
        uint32_t exponent = min(__float_as_uint(scale) >> 23 & 0xFF, 254U - 120);
        rest = exponent ? scale * __uint_as_float(sign | (254 - exponent) << 23) : 1;
        return exponent ? (sign >> 16 | (exponent + 120) << 7) * BOTH : 0;
    }

    static DEVICE uint4 scaled(uint32_t low, uint32_t high, uint32_t factor) {
        auto pair = [=](uint32_t codes, int first) {
            return multiply_pairs<BSK_BF16>(e4m3_bits<BSK_BF16>(codes, first, first + 1), factor);
        };
        return {pair(low, 0), pair(low, 2), pair(high, 0), pair(high, 2)};
    }

    static DEVICE void expand(const mla_work &work, WideShared &shared, int stage, int row) {
        Tile &tile = shared.tiles[stage];
        float rest;
        uint32_t own = split(reinterpret_cast<const float *>(&tile.chunk(row, 0))[quarter()], rest);
        rest_scales(work, stage)[4 * row + quarter()] = rest;
        shared.unscaled[stage].store(row / WARP_TOKENS, rest != 1);
        uint32_t nans = 0;
#pragma unroll
        for (int turn = 0; turn < 8; turn++) {
            uint4 codes = expanded<1>(tile, row, (turn | 1) * 2 + turn % 2, 0);
            uint32_t factor =
                __shfl_sync(ALL_LANES, own, turn / 2 * WARP_TOKENS + row % WARP_TOKENS);
            nans |= e4m3_nans(codes);
            __syncwarp();
            expanded<2>(tile, row, turn, 0) = scaled(codes.x, codes.y, factor);
            expanded<2>(tile, row, turn, 1) = scaled(codes.z, codes.w, factor);
        }
        if (nans)
            expanded<1>(tile, row, 2 * ROPE_PANEL, 0) = nan_if(nans, {});
    }
};

// The whole tile is the value / NARROW_GAIN.
template <bsk_dtype Type>
struct InPlace<Type, MLA_NVFP4> {
    static DEVICE void copy(RowCopy token) {
        token.copy(3, 0);
        token.copy(7, 128);
        token.copy(ROPE_PANEL, NVFP4_ROPE_AT, (MLA_NVFP4_BYTES - NVFP4_ROPE_AT) / 16);
    }

    static DEVICE void expand(const mla_work &, WideShared &shared, int stage, int row) {
        Tile &tile = shared.tiles[stage];
        Nvfp4Scales<Type> scales(tile.chunk(row, 8 * ROPE_PANEL + MLA_ROPE / 16 + quarter() % 2));
        uint4 rope = expanded<1>(tile, row, 2 * ROPE_PANEL, 0);
        __syncwarp();
        scales.expand_rope(tile, row, rope);
#pragma unroll
        for (int turn = 0; turn < 4; turn++) {
            uint4 codes = expanded<1>(tile, row, (turn / 2 * 4 + 3) * 2 + turn % 2, 0);
            __syncwarp();
            scales.expand(tile, row, turn, codes);
        }
    }
};

// A warp's StageContents in one register, of which each lane has a member.
class SpreadContents {
  public:
    DEVICE void operator=(const StageContents &contents) {
        int members[MEMBERS];
        memcpy(members, &contents, sizeof members);
        int lane = fresh_thread_id() % WARP;
#pragma unroll
        for (int i = 0; i < MEMBERS; i++)
            own = lane == i ? members[i] : own;
    }

    DEVICE StageContents get() const {
        int members[MEMBERS];
#pragma unroll
        for (int i = 0; i < MEMBERS; i++)
            members[i] = __shfl_sync(ALL_LANES, own, i);
        StageContents contents;
        memcpy(&contents, members, sizeof members);
        return contents;
    }

    DEVICE void store(StageContents &to) const {
        if (int lane = fresh_thread_id() % WARP; lane < MEMBERS)
            reinterpret_cast<int *>(&to)[lane] = own;
    }

  private:
    static constexpr int MEMBERS = sizeof(StageContents) / sizeof(int);
    int own = 0;
};

template <bsk_dtype Type, mla_format Format>
class GatherLoader {
  public:
    static constexpr mla_format FORMAT = Format;
    static constexpr bool GATHERS = true;

    DEVICE GatherLoader(const mla_work &work, WideShared &shared) : work(work), shared(shared) {
        find(StageContents::queries_of(first_segment(work)));
#pragma unroll 1
        for (int stage = 0; stage < WIDE_STAGES; stage++) {
            if (stage > 0)
                move_on();
            load(stage);
        }
#pragma unroll 1
        for (int stage = 0; stage < WIDE_STAGES - 1; stage++) {
            if (stage == 0)
                copy_async_wait<WIDE_STAGES - 1>();
            else
                copy_async_wait<1>();
            complete(stage);
        }
    }

    DEVICE int cluster() const {
        return 1;
    }

    DEVICE void advance(int loading) {
        move_on();
        copy_async_wait<0>();
        complete(loading);
    }

    // Every warp writes the same contents, so that each can read them back with no barrier.
    DEVICE void load(int stage) {
        next.store(shared.contents[stage]);
        shared.absent[stage].store(own_row() / WARP_TOKENS, slot < 0);
        StageContents contents = next.get();
        if (!contents.is_end()) {
#pragma unroll 1
            for (int first = 0; first < WARP_TOKENS; first += WARP / 8)
                copy(contents, stage, first + fresh_thread_id() % WARP / 8);
        }
        copy_async_commit();
    }

  private:
    const mla_work &work;
    WideShared &shared;
    SpreadContents next;
    int slot;        // of own_row(), as page * page size + place; or -1
    mla_entry entry; // of the same row in the tile after that

    static DEVICE int own_row() {
        int thread = fresh_thread_id();
        return (thread / WARP + 4) % LOADING_WARPS * WARP_TOKENS + thread % WARP_TOKENS;
    }

    DEVICE void move_on() {
        StageContents contents = next.get();
        if (contents.is_end())
            return;
        contents.advance(work);
        find(contents);
    }

    DEVICE void find(const StageContents &contents) {
        const mla_decode &decode = work.decode;
        const mla_segment &segment = contents.segment;
        next = contents;
        mla_slot own = contents.is_queries()
                           ? mla_slot{-1, 0}
                           : mla_check_entry(&decode, segment.sequence, entry, work.status);
        slot = own.page < 0 ? -1 : own.page * decode.cache.page_size + own.place;
        if (own.page >= 0) // a stage is free too briefly to hide a trip to memory
            prefetch_token<Format>(lines_at(&decode.cache.latent, own.page, own.place, 0));
        entry = mla_fetch_entry(&decode, segment.sequence, contents.is_end() ? 0 : segment.length,
                                (contents.tile + 1) * MLA_TILE + own_row());
        __syncwarp();
    }

    DEVICE void copy(const StageContents &contents, int stage, int token) const {
        const mla_decode &decode = work.decode;
        int row = own_row() / WARP_TOKENS * WARP_TOKENS + token;
        int chunk = fresh_thread_id() % 8;
        uint32_t to = shared_address(&shared.tiles[stage]) + swizzled(row, chunk);
        auto from = [=](const char *start) { return RowCopy{to, start + 16 * chunk}; };
        if (contents.is_queries()) {
            int sequence = contents.segment.sequence;
            int query = min(group_id(work) * MLA_WIDE_ROWS + row, work.rows - 1);
            InPlace<Type, MLA_16BIT>::copy(from(row_of(work, decode.q, sequence, query)));
            from(row_of(work, decode.q_rope, sequence, query)).copy(ROPE_PANEL, 0);
            return;
        }
        mla_slot its =
            mla_slot_numbered(&decode.cache, __shfl_sync(ALL_LANES, slot, token), 0, nullptr);
        InPlace<Type, Format>::copy(from(token_in(decode.cache.latent, its)));
        if constexpr (Format == MLA_16BIT)
            from(token_in(decode.cache.rope, its)).copy(ROPE_PANEL, 0);
    }

    // Once this thread's copies into it have ended.
    DEVICE void complete(int stage) const {
        __syncwarp();
        if constexpr (Format != MLA_16BIT)
            if (!uniform(shared.contents[stage].is_queries()))
                InPlace<Type, Format>::expand(work, shared, stage, own_row());
        fence_async_reads();
        shared.loaded[stage].arrive_as_warp();
    }
};
