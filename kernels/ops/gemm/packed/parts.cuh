// Finds a launch's parts, whether the host has scheduled them or a kernel has listed their tiles.
#pragma once

#include "kernels/common/ptx.cuh"
#include "kernels/ops/gemm/packed/tile_schedule.h"

// A table has the fullest group first, so some of its groups can only be found by a search.
DEVICE group expert_group(const tile_schedule &schedule, int expert, int place) {
    const layout &layout = schedule.layout;
    int index = schedule.experts.first_group + place;
    if (!layout.groups || schedule.experts.groups == layout.group_count)
        return layout_group(&layout, expert, index);
    const group *group = layout.groups + expert * layout.group_count;
#pragma unroll 1
    while (group->index != index)
        group++;
    return *group;
}

// One past the last tile has no tokens.
DEVICE part expert_part(const tile_schedule &schedule, uint32_t index) {
    const expert_tiles &experts = schedule.experts;
    auto band = load_past_l1(&experts.bands[index / schedule.rows]);
    if (!band.end_token)
        return {};
    uint32_t tiles = uint32_t(band.end_token - band.first_token - 1) / experts.tokens + 1;
    uint32_t in_band = index - band.first_tile * schedule.rows;
    int token = band.first_token + static_cast<int>(in_band % tiles) * experts.tokens;
    group group = expert_group(schedule, band.expert,
                               static_cast<int>(in_band / tiles) * schedule.part_groups);
    return part_of(group, band.expert, token, min(band.end_token - token, experts.tokens));
}

DEVICE part find_part(const tile_schedule &schedule, uint32_t index) {
    return schedule.experts.bands ? expert_part(schedule, index) : schedule_part(&schedule, index);
}
