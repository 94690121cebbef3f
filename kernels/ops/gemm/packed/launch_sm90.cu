// Launches the streaming kernel on Hopper: its tensor maps, and how many stages it gets.
#include "kernels/ops/gemm/packed/launch_sm90.h"

#include "kernels/formats/format.h"
#include "kernels/formats/tile.h"
#include "kernels/ops/gemm/packed/stream_sm90.cuh"

constexpr int BYTES_IN_FLIGHT = 6 * K_TILE_BYTES; // more makes the blocks end unevenly
constexpr int HALF_SHARED_BYTES = 113 * 1024;

bool stream_launch_sm90(const gpu_context *context, const gemm *sources, const stream_work *work,
                        int tokens, int64_t blocks, error *error) {
    stream_sm90_work p = {};
    tensor_map map;
    p.work = *work;
    for (int i = 0; i < work->source_count; i++) {
        const gemm &source = sources[i];
        if (!tensor_map_init(&map, &source.x, source.batch, source.out.tokens, source.depth,
                             {std::min(source.out.tokens, tokens)}, error))
            return false;
        p.work.sources[i].x_map = map.map;
        p.x_repeats |= static_cast<unsigned>(map.repeats) << i;
    }
    if (sources->weight->form.dense &&
        !tensor_map_init(&map, &sources->w, sources->batch, sources->out.features, sources->depth,
                         {COARSE_GROUP}, error))
        return false;
    p.w = map.map;

    constexpr int HEADER_BYTES = sizeof(Header<uint64_t>);
    bool alone = (blocks <= context->gpu->multiprocessors && !work->cluster) ||
                 work->schedule.layout.group_rows == FINE_GROUP;
    int room = alone ? SM90_SHARED_BYTES : HALF_SHARED_BYTES;
    p.x_bytes = static_cast<int>(round_up(min64(work->tokens, tokens), 8)) * 128;
    const packed_weight *weight = sources->weight;
    int64_t k_tile_bytes =
        max64(static_cast<int64_t>(weight->k_tiles_at) / max64(weight->k_tiles, 1), 1);
    int stage_bytes =
        p.x_bytes + k_tile_room(weight->type.dtype, type_needs_tiles(weight->type)
                                                        ? whole_tile_bytes(weight->type)
                                                        : 0);
    int fitting = (room - HEADER_BYTES) / stage_bytes;
    p.stages = static_cast<int>(min64(fitting, min64(BYTES_IN_FLIGHT / k_tile_bytes, MOST_STAGES)));
    p.next_stage = stage_bytes / 16;
    p.first_stage = (1 - p.stages) * p.next_stage;
    return gpu_launch(
        context, kernel_for(sources, {KERNEL_STREAM_SM90, weight->form.strip_rows, tokens}),
        {blocks, work->cluster, false, HEADER_BYTES + p.stages * stage_bytes}, &p, error);
}
