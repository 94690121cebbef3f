// The wide kernel's loader (wide.cuh) for a cache in pages of 16 tokens or more, with TMA.
//
// Each warp loads a panel, and the last also loads RoPE's. If the groups of rows are even in
// number, two form a cluster, and each loads half of every tile for both.
#pragma once

#include "kernels/ops/mla_decode/boxes.cuh"
#include "kernels/ops/mla_decode/wide_in_place.cuh"

template <bsk_dtype Type, mla_format Format>
class TmaLoader {
  public:
    static constexpr mla_format FORMAT = Format;
    static constexpr bool GATHERS = false;

    DEVICE TmaLoader(const mla_mapped_work &p, WideShared &shared)
        : p(p), shared(shared), panel(warp_id() - 4),
          contents(StageContents::queries_of(first_segment(p.work))) {
        find();
#pragma unroll 1
        for (int stage = 0; stage < WIDE_STAGES; stage++) {
            if (stage > 0)
                move_on();
            load(stage);
        }
#pragma unroll 1
        for (int stage = 0; stage < WIDE_STAGES - 1; stage++)
            complete(stage);
    }

    DEVICE int cluster() const {
        return p.cluster;
    }

    DEVICE void advance(int loading) {
        move_on();
        complete(loading);
    }

    DEVICE void load(int stage) {
        if (panel == 0 && lane_id() == 0) {
            shared.contents[stage] = contents;
            arrive_expecting(copied(stage), contents.is_end()       ? 0
                                            : contents.is_queries() ? sizeof(Tile)
                                                                    : tile_bytes());
        }
        __syncwarp();
        if (!contents.is_end()) {
            load_panel(stage, panel, false);
            if (panel == ROPE_PANEL - 1)
                load_panel(stage, ROPE_PANEL, true);
        }
    }

  private:
    using Layout = InPlace<Type, Format>;
    static constexpr bool EXPANDS = Format != MLA_16BIT;

    const mla_mapped_work &p;
    WideShared &shared;
    int panel;
    StageContents contents;
    mla_slot slot;      // the stage's
    mla_entry entries;  // of 32 runs of tokens in a row, since a load waits long behind the cache's
    uint32_t phase = 0; // of the stage that is completed next

    static constexpr DEVICE int tile_bytes() {
        int boxes = 0;
        for (int i = 0; i < PANELS; i++)
            boxes += Layout::source_of(i).bytes > 0;
        return boxes * PANEL_BYTES;
    }

    DEVICE Barrier &copied(int stage) const {
        return EXPANDS ? shared.copied[stage] : shared.loaded[stage];
    }

    DEVICE void move_on() {
        if (contents.is_end())
            return;
        contents.advance(p.work);
        find();
    }

    DEVICE void find() {
        const mla_decode &decode = p.work.decode;
        const mla_segment &segment = contents.segment;
        int runs = MLA_TILE >> (__ffs(p.box_tokens) - 1); // of a tile
        int first_run = (contents.tile - segment.first) * runs;
        mla_entry entry = {__shfl_sync(ALL_LANES, entries.unchecked, first_run + lane_id()),
                           __shfl_sync(ALL_LANES, entries.place, first_run + lane_id())};
        if (contents.is_queries())
            slot = {segment.sequence, group_id(p.work) * MLA_WIDE_ROWS};
        else
            slot = has_run(p) ? mla_check_entry(&decode, segment.sequence, entry, p.work.status)
                              : mla_slot{-1, 0};
        if (!contents.is_end() && (first_run + runs) % WARP == 0)
            entries = mla_fetch_entry(&decode, segment.sequence, segment.length,
                                      (contents.tile + 1) * MLA_TILE + lane_id() * p.box_tokens);
        __syncwarp();
    }

    DEVICE void load_panel(int stage, int index, bool rope) {
        char *to = run_in(p, shared.tiles[stage], index);
        PanelSource source = Layout::source_of(index);
        bool is_ours = (((EXPANDS ? index / 2 : index) ^ blockIdx.x) & (p.cluster - 1)) == 0;
        if (contents.is_queries()) {
            if (lane_id() == 0)
                box_load(to, map_of(p.q, rope), box_at(index, slot), copied(stage));
        } else if (source.bytes && is_ours && has_run(p)) {
            box_multicast(to, map_of(p.cache, rope), {source.offset / 2, slot.place, slot.page},
                          copied(stage), (1 << p.cluster) - 1,
                          p.cluster == p.work.groups ? Keep::least : Keep::usual);
        }
        __syncwarp();
    }

    // TMA completes a 16-bit stage by itself.
    DEVICE void complete(int stage) {
        if constexpr (EXPANDS) {
            shared.copied[stage].wait(phase);
            phase ^= stage == WIDE_STAGES - 1;
            const StageContents &held = shared.contents[stage];
            if (!uniform(held.is_queries()))
                Layout::expand(p.work, shared, stage, own_row(),
                               held.tile * MLA_TILE + own_row() < held.segment.length);
            fence_async_reads();
            shared.loaded[stage].arrive_as_warp();
        }
    }
};
