#include "kernels/packing/pass.h"

struct pack_pass pack_pass_first(const struct pack_plan *plan) {
    const struct weight_source *source = plan->source;
    const struct packed_weight *packed = &plan->packed;
    const struct format *format = format_of(packed->type.dtype);
    struct pack_pass pass = {
        .scans = source_is_scanned(source),
        .checks_2_4 = source->type.two_of_four && !source->prune,
        .rows = (int32_t)source->rows,
        .cols = (int32_t)source->cols,
        .values = matrix_of(&source->values),
        .block_scales = matrix_of(&source->block_scales),
        .zero_points = matrix_of(&source->zero_points),
        .block_scale_rows = format->block_scales.rows,
        .is_bsr = source->structure == BSK_BSR,
        .pattern = plan->pattern,
        .type = packed->type,
        .parts = packed->k_tiles,
        .dense_rows = packed->batch * packed->rows,
        .dense_cols = (int32_t)dense_row_length(packed),
        .group_rows = packed->form.group_rows,
        .strip_rows = packed->form.strip_rows,
        .matrix_groups = (int32_t)plan->layout.matrix_groups,
        .tile_bytes = packed->tile_bytes,
        .k_tiles = plan->layout.k_tiles,
        .k_tile_groups = plan->layout.k_tile_groups,
        .quantises = source_is_quantised_here(source),
        .largest_code = format->largest_code,
    };
    if (packed->form.dense)
        pass.parts = ceil_div(pass.dense_rows * dense_row_runs(&pass), pack_part_runs(&pass));
    return pass;
}
