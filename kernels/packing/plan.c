#include "kernels/packing/plan.h"

#include "kernels/formats/tile.h"
#include "kernels/packing/sparse/regroup.h"
#include "kernels/packing/split_k.h"

#include <inttypes.h>

/* Unless the form is dense, this lists the K tiles too. */
static bool choose_form(struct pack_plan *plan, struct error *error) {
    struct packed_weight *packed = &plan->packed;
    struct band band = {plan->source, &plan->pattern, &plan->mask};
    if (packed->structure == BSK_BSR)
        return bsr_pattern_read(plan->source, &plan->pattern, error) &&
               sparse_regroup(band, packed, &plan->layout, error);
    if (plan->source->drops_zeros)
        return mask_read(plan->source, &plan->mask, error) &&
               sparse_regroup(band, packed, &plan->layout, error);
    packed->form.dense = !type_needs_tiles(packed->type);
    return packed->form.dense || tables_for_dense(packed, &plan->layout, error);
}

static void lay_out_dense(struct packed_weight *packed) {
    int64_t groups = ceil_div(packed->rows, COARSE_GROUP);
    packed->form = (struct form){"dense", COARSE_GROUP, COARSE_STRIP, true};
    packed->longest_group = ceil_div(packed->cols, k_tile_depth(packed->type.dtype));
    packed->k_tiles = packed->batch * groups * packed->longest_group;
    packed->paired_groups = groups % 2 == 0;
    packed->split_k = split_k_for(packed, NULL, NULL);
    packed->stored = packed->batch * packed->rows * dense_row_length(packed);
    packed->k_tiles_at = (uint64_t)(packed->stored * dtype_size(packed->type.dtype));
}

bool pack_plan_create(const struct weight_source *source, struct pack_plan *plan,
                      struct error *error) {
    struct packed_weight *packed = &plan->packed;
    *plan = (struct pack_plan){source};
    if (source->batch * ceil_div(source->rows, COARSE_GROUP) > MOST_GROUPS)
        return fail(error, BSK_LIMIT, "%" PRId64 " rows in all; the limit is %" PRId64,
                    source->batch * source->rows, (int64_t)MOST_GROUPS * COARSE_GROUP);
    *packed = (struct packed_weight){.structure = source->structure,
                                     .type = source->type,
                                     .batch = source->batch,
                                     .rows = source->rows,
                                     .cols = source->cols,
                                     .given = source->batch * source->rows * source->cols};
    packed->tile_bytes = type_needs_tiles(packed->type) ? whole_tile_bytes(packed->type) : 0;
    if (!choose_form(plan, error))
        return false;
    if (packed->form.dense)
        lay_out_dense(packed);
    else
        plan->table_bytes = tables_finish(&plan->layout, packed);
    plan->tables = plan->layout.k_tiles;
    packed->scales_at = packed->k_tiles_at + plan->table_bytes;
    packed->bytes = packed->scales_at +
                    (uint64_t)(row_scale_count(packed) + block_scale_count(packed)) * sizeof(float);
    return true;
}

void pack_plan_free(struct pack_plan *plan) {
    tables_free(&plan->layout);
    bsr_pattern_free(&plan->pattern);
    mask_free(&plan->mask);
}
