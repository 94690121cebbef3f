// The wide kernel's loader (wide.cuh) for a 16-bit cache in pages of 16 tokens or more, with TMA.
//
// Each warp loads a panel, and the last also loads RoPE. If the groups of rows are even in number,
// two form a cluster, and each loads half of every tile for both.
#pragma once

#include "kernels/ops/mla_decode/boxes.cuh"
#include "kernels/ops/mla_decode/wide.cuh"

class TmaLoader {
  public:
    static constexpr mla_format FORMAT = MLA_16BIT;
    static constexpr bool GATHERS = false;

    DEVICE TmaLoader(const mla_mapped_work &p, WideShared &shared)
        : p(p), shared(shared), panel(warp_id() - 4),
          contents(StageContents::queries_of(first_segment(p.work))) {
        find();
#pragma unroll 1
        for (int stage = 0; stage < WIDE_STAGES; stage++) {
            if (stage > 0)
                advance(stage - 1);
            load(stage);
        }
    }

    DEVICE int cluster() const {
        return p.cluster;
    }

    // TMA completes a stage by itself.
    DEVICE void advance(int) {
        if (contents.is_end())
            return;
        contents.advance(p.work);
        find();
    }

    DEVICE void load(int stage) {
        if (panel == 0 && lane_id() == 0) {
            shared.contents[stage] = contents;
            arrive_expecting(shared.loaded[stage], contents.is_end() ? 0 : sizeof(Tile));
        }
        __syncwarp();
        if (!contents.is_end()) {
            load_panel(stage, panel, false);
            if (panel == ROPE_PANEL - 1)
                load_panel(stage, ROPE_PANEL, true);
        }
    }

  private:
    const mla_mapped_work &p;
    WideShared &shared;
    int panel;
    StageContents contents;
    mla_slot slot;   // the stage's
    mla_entry entry; // the next stage's

    DEVICE void find() {
        const mla_segment &segment = contents.segment;
        slot = contents.is_queries()
                   ? mla_slot{segment.sequence, group_id(p.work) * MLA_WIDE_ROWS}
                   : mla_check_entry(&p.work.decode, segment.sequence, entry, p.work.status);
        if (!contents.is_end())
            entry = entry_of_run(p, segment, contents.tile + 1);
        // A stage is free too briefly to hide a trip to memory.
        if (p.prefetched_bytes && panel == 0 && !contents.is_queries() && slot.page >= 0)
            bulk_prefetch(lines_at(&p.work.decode.cache.latent, slot.page, slot.place, 0),
                          p.prefetched_bytes, Keep::least);
        __syncwarp();
    }

    DEVICE void load_panel(int stage, int index, bool rope) {
        char *to = run_in(p, shared.tiles[stage], index);
        if (contents.is_queries()) {
            if (lane_id() == 0)
                box_load(to, map_of(p.q, rope), box_at(index, slot), shared.loaded[stage]);
        } else if (((index ^ blockIdx.x) & (p.cluster - 1)) == 0 && has_run(p)) {
            box_multicast(to, map_of(p.cache, rope), box_at(index, slot), shared.loaded[stage],
                          (1 << p.cluster) - 1,
                          p.cluster == p.work.groups ? Keep::least : Keep::usual);
        }
        __syncwarp();
    }
};
