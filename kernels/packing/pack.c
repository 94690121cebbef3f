#include "kernels/packing/pack.h"

#include "kernels/packing/bsr/regroup.h"
#include "kernels/packing/dense.h"
#include "kernels/packing/scales.h"
#include "kernels/packing/tiles.h"

#include <inttypes.h>

/* The dense form has no tables. */
static bool lay_out(const struct converter *converter, struct packed_weight *packed,
                    struct weight_tables *tables, struct error *error) {
    if (packed->structure == BSK_BSR)
        return bsr_regroup(&converter->pattern, packed, tables, error);
    packed->form.dense = !type_needs_tiles(packed->type);
    return packed->form.dense || tables_for_dense(packed, tables, error);
}

bool weight_pack(const struct weight_source *source, struct weight_sink *sink,
                 struct packed_weight *packed, struct error *error) {
    if (source->batch * ceil_div(source->rows, COARSE_GROUP) > MOST_GROUPS)
        return fail(error, BSK_LIMIT, "%" PRId64 " rows in all; the limit is %" PRId64,
                    source->batch * source->rows, (int64_t)MOST_GROUPS * COARSE_GROUP);
    *packed = (struct packed_weight){.structure = source->structure,
                                     .type = source->type,
                                     .batch = source->batch,
                                     .rows = source->rows,
                                     .cols = source->cols,
                                     .given = source->batch * source->rows * source->cols};
    struct converter converter;
    struct weight_tables tables = {0};
    bool ok = converter_create(source, &converter, error) &&
              lay_out(&converter, packed, &tables, error) &&
              (packed->form.dense ? dense_pack(&converter, sink, packed, error)
                                  : tiles_pack(&converter, &tables, sink, packed, error)) &&
              scales_write(&converter, sink, packed, error);
    tables_free(&tables);
    converter_free(&converter);
    return ok;
}
