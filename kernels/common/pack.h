/* The stages of packing. `packed` arrives with its shape and format set, and zeros elsewhere. */
#pragma once

#include "kernels/formats/converter.h"

/* Each reserves the whole weight, and writes all but its scales. The first chooses the form. */
bool pattern_pack(const struct converter *converter, struct weight_sink *sink,
                  struct packed_weight *packed, struct error *error);
bool dense_pack(const struct converter *converter, struct weight_sink *sink,
                struct packed_weight *packed, struct error *error);

uint64_t scales_bytes(const struct packed_weight *weight);
bool scales_write(const struct converter *converter, struct weight_sink *sink,
                  const struct packed_weight *weight, struct error *error);

/* Once `steps_at` is set. */
static inline bool pack_reserve(struct weight_sink *sink, size_t table_bytes,
                                struct packed_weight *packed, struct error *error) {
    packed->scales_at = packed->steps_at + table_bytes;
    packed->bytes = packed->scales_at + scales_bytes(packed);
    return sink->reserve(sink, packed->bytes, error);
}
