#include "kernels/common/pack.h"

bool weight_pack(const struct weight_source *source, struct weight_sink *sink,
                 struct packed_weight *packed, struct error *error) {
    *packed = (struct packed_weight){.structure = source->structure,
                                     .dtype = source->values.dtype,
                                     .batch = source->batch,
                                     .rows = source->rows,
                                     .cols = source->cols};
    return (source->structure == BSK_BSR ? bsr_pack : dense_pack)(source, sink, packed, error);
}
