/* Where a packed weight goes. */
#pragma once

#include "kernels/formats/weight.h"

/* Receives a packed weight: first its size, then its bytes in order. */
struct weight_sink {
    bool (*reserve)(struct weight_sink *sink, uint64_t bytes, struct error *error);
    bool (*write)(struct weight_sink *sink, const void *bytes, size_t count, struct error *error);
};

/* Once `k_tiles_at` is set: sets the weight's size, which has its tables and then its scales. */
static inline bool sink_reserve(struct weight_sink *sink, size_t table_bytes,
                                struct packed_weight *packed, struct error *error) {
    packed->scales_at = packed->k_tiles_at + table_bytes;
    packed->bytes = packed->scales_at +
                    (uint64_t)(row_scale_count(packed) + block_scale_count(packed)) * sizeof(float);
    return sink->reserve(sink, packed->bytes, error);
}
