#include "kernels/common/pack.h"

#include "kernels/packed/layout.h"

#include <inttypes.h>

bool weight_pack(const struct weight_source *source, struct weight_sink *sink,
                 struct packed_weight *packed, struct error *error) {
    if (source->batch * ceil_div(source->rows, COARSE_GROUP) > MOST_GROUPS)
        return fail(error, BSK_LIMIT, "%" PRId64 " rows in all; the limit is %" PRId64,
                    source->batch * source->rows, (int64_t)MOST_GROUPS * COARSE_GROUP);
    *packed = (struct packed_weight){.structure = source->structure,
                                     .dtype = source->values.dtype,
                                     .batch = source->batch,
                                     .rows = source->rows,
                                     .cols = source->cols};
    return (source->structure == BSK_BSR ? bsr_pack : dense_pack)(source, sink, packed, error);
}
