#include "kernels/common/pack.h"

#include "kernels/packed/layout.h"

#include <inttypes.h>

bool weight_pack(const struct weight_source *source, struct weight_sink *sink,
                 struct packed_weight *packed, struct error *error) {
    if (source->batch * ceil_div(source->rows, COARSE_GROUP) > MOST_GROUPS)
        return fail(error, BSK_LIMIT, "%" PRId64 " rows in all; the limit is %" PRId64,
                    source->batch * source->rows, (int64_t)MOST_GROUPS * COARSE_GROUP);
    *packed = (struct packed_weight){.structure = source->structure,
                                     .format = source->format,
                                     .batch = source->batch,
                                     .rows = source->rows,
                                     .cols = source->cols,
                                     .given = source->batch * source->rows * source->cols};
    bool is_dense = source->structure == BSK_DENSE && !format_needs_tiles(source->format);
    struct bsr_pattern pattern;
    struct converter converter = {0};
    bool ok = bsr_pattern_read(source, &pattern, error) &&
              converter_create(&pattern, &converter, error) &&
              (is_dense ? dense_pack : pattern_pack)(&converter, sink, packed, error) &&
              scales_write(&converter, sink, packed, error);
    converter_free(&converter);
    bsr_pattern_free(&pattern);
    return ok;
}
