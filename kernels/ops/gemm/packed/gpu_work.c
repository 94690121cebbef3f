#include "kernels/ops/gemm/packed/work.h"

struct grouped_layout tile_shape_of(const struct packed_weight *weight) {
    struct grouped_layout shape = grouped_layout_of(weight->type);
    shape.bytes = weight->tile_bytes;
    return shape;
}

struct stream_work stream_work_of(const struct gemm *sources, int count, int64_t first,
                                  float *partials) {
    struct stream_work work = {tile_schedule_for(sources),
                               .source_count = count,
                               .shape = tile_shape_of(sources->weight),
                               .items = sources->variant->kind == VARIANT_SPLIT ? ITEMS_ARE_K_CHUNKS
                                                                                : ITEMS_ARE_PARTS,
                               .first = (uint32_t)first,
                               .cluster = 1,
                               .partials = partials,
                               .integers = sources->x.dtype == BSK_I8,
                               .block_scales = block_scales_of(sources->weight)};
    for (int i = 0; i < count; i++) {
        work.sources[i] = (struct stream_source){sources[i].x, sources[i].out,
                                                 sources[i].group_scales, work.tokens};
        if (i > 0)
            memset(&work.source_of[work.tokens], i, (size_t)sources[i].out.tokens);
        work.tokens += sources[i].out.tokens;
    }
    return work;
}
