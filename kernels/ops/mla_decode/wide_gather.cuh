// The wide kernel's loader (wide.cuh) for any cache, page size or list of slots.
//
// Each warp has eight tokens of a tile, and copies their bytes with cp.async.
#pragma once

#include "kernels/ops/mla_decode/wide_in_place.cuh"

// Eight neighbouring lanes copy a token into its row of some panels.
struct RowCopy {
    uint32_t to; // in panel 0
    const char *from;

    template <class Layout>
    DEVICE void copy(int first_panel, int end_panel) const {
#pragma unroll
        for (int panel = first_panel; panel < end_panel; panel++) {
            PanelSource source = Layout::source_of(panel);
            if (lane_id() % 8 < source.bytes / 16)
                copy_async(to + panel * PANEL_BYTES, from + source.offset);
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
        int lane = fresh_thread_id() % WARP;
        int first = own_row() / WARP_TOKENS * WARP_TOKENS;
        next.store(shared.contents[stage]);
        shared.absent[stage].store(first / WARP_TOKENS, lane < WARP_TOKENS && address & ABSENT);
        StageContents contents = next.get();
        uint32_t to = shared_address(&shared.tiles[stage]) + swizzled(first + lane / 8, lane % 8);
        auto rows = [&](int pass, int pointer) {
            return RowCopy{(to ^ pass * 64) + pass * 4 * 128,
                           row_at(4 * pass + lane / 8, pointer) + lane % 8 * 16};
        };
        if (contents.is_end()) {
            // An empty group keeps the count that the waits rely on.
        } else if (Format == MLA_16BIT || contents.is_queries()) {
#pragma unroll
            for (int pass = 0; pass < 2; pass++) {
                rows(pass, 0).template copy<InPlace<Type, MLA_16BIT>>(0, ROPE_PANEL);
                rows(pass, 1).template copy<InPlace<Type, MLA_16BIT>>(ROPE_PANEL, PANELS);
            }
        } else {
            const RowCopy both[] = {rows(0, 0), rows(1, 0)};
            both[0].template copy<InPlace<Type, Format>>(0, PANELS);
            both[1].template copy<InPlace<Type, Format>>(0, PANELS);
        }
        copy_async_commit();
    }

  private:
    static constexpr uint32_t ABSENT = 1; // in the low word of an address

    const mla_work &work;
    WideShared &shared;
    SpreadContents next;
    // A row's four lanes have a word each of its two addresses: of the latent channels, and RoPE's.
    uint32_t address;
    mla_entry entry; // of own_row(), in the tile after that

    DEVICE const char *row_at(int row, int pointer) const {
        auto word = [&](int i) {
            return __shfl_sync(ALL_LANES, address, (2 * pointer + i) * WARP_TOKENS + row);
        };
        // NOLINTNEXTLINE(performance-no-int-to-ptr): only integers can be shuffled.
        return reinterpret_cast<const char *>(uint64_t{word(1)} << 32 | (word(0) & ~ABSENT));
    }

    DEVICE void keep_address(const char *latent, const char *rope, bool is_absent) {
        int thread = fresh_thread_id();
        auto bits =
            reinterpret_cast<uintptr_t>(thread & 2 * WARP_TOKENS ? rope : latent) | is_absent;
        address = static_cast<uint32_t>(thread & WARP_TOKENS ? bits >> 32 : bits);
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
        if (contents.is_end()) {
            address = 0;
        } else if (contents.is_queries()) {
            int query = min(group_id(work) * MLA_WIDE_ROWS + own_row(), work.rows - 1);
            keep_address(row_of(work, decode.q, segment.sequence, query),
                         row_of(work, decode.q_rope, segment.sequence, query), false);
        } else {
            mla_slot slot = mla_check_entry(&decode, segment.sequence, entry, work.status);
            const char *token = token_in(decode.cache.latent, slot);
            keep_address(token, Format == MLA_16BIT ? token_in(decode.cache.rope, slot) : token,
                         slot.page < 0);
        }
        entry = mla_fetch_entry(&decode, segment.sequence, contents.is_end() ? 0 : segment.length,
                                (contents.tile + 1) * MLA_TILE + own_row());
        __syncwarp();
    }

    // Once this thread's copies into it have ended.
    DEVICE void complete(int stage) const {
        __syncwarp();
        if constexpr (Format != MLA_16BIT)
            if (!uniform(shared.contents[stage].is_queries()))
                InPlace<Type, Format>::expand(work, shared, stage, own_row(), true);
        fence_async_reads();
        shared.loaded[stage].arrive_as_warp();
    }
};
