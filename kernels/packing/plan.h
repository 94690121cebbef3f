/* All of a weight's layout, worked out before any of it is written. */
#pragma once

#include "kernels/packing/sparse/mask.h"
#include "kernels/packing/sparse/pattern.h"
#include "kernels/packing/tables.h"

struct pack_plan {
    const struct weight_source *source;
    struct packed_weight packed; /* all but its data */
    const void *tables;          /* the bytes at packed.k_tiles_at */
    size_t table_bytes;          /* 0 for the dense form */
    struct weight_tables layout; /* which owns those bytes */
    struct bsr_pattern pattern;  /* if the source is BSR */
    struct mask mask;            /* if it drops its zeros */
};

/*
 * The source must have passed weight_source_check(), and must outlive the plan. Of its tensors,
 * this reads only `row_offsets` and `columns`, or `values` if it drops their zeros. Free the plan
 * even on failure.
 */
bool pack_plan_create(const struct weight_source *source, struct pack_plan *plan,
                      struct error *error);
void pack_plan_free(struct pack_plan *plan);

/* The size of what a scan finds: an extent for each row. */
static inline size_t pack_plan_extents_bytes(const struct pack_plan *plan) {
    return source_is_scanned(plan->source)
               ? (size_t)row_scale_count(&plan->packed) * sizeof(struct extent)
               : 0;
}
