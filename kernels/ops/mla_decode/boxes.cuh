// Loads a tile of a 16-bit cache with TMA. Up to four lanes each take one run of box_tokens.
#pragma once

#include "kernels/common/sm90.cuh"
#include "kernels/ops/mla_decode/work.cuh"

DEVICE bool has_run(const mla_mapped_work &p) {
    return lane_id() * p.box_tokens < MLA_TILE;
}

DEVICE mla_entry entry_of_run(const mla_mapped_work &p, const mla_segment &segment, int tile) {
    return mla_fetch_entry(&p.work.decode, segment.sequence, has_run(p) ? segment.length : 0,
                           tile * MLA_TILE + lane_id() * p.box_tokens);
}

DEVICE const CUtensorMap &map_of(const mla_maps &maps, bool rope) {
    return rope ? maps.rope.map : maps.latent.map;
}

// Page -1 lies outside the map, so a run with no page still delivers its bytes.
DEVICE int3 box_at(int panel, mla_slot slot) {
    return {panel % ROPE_PANEL * 64, slot.place, slot.page};
}

DEVICE char *run_in(const mla_mapped_work &p, Tile &tile, int panel) {
    return tile.panel[panel] + lane_id() * p.box_tokens * 128;
}
