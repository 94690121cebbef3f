/* Where a packed weight goes. */
#pragma once

#include "kernels/formats/weight.h"

enum { SINK_PIECE_BYTES = 4 << 20 };

/* Receives a packed weight: first its size, then its bytes in order, in pieces up to that large. */
struct weight_sink {
    bool (*reserve)(struct weight_sink *sink, uint64_t bytes, struct error *error);
    bool (*write)(struct weight_sink *sink, const void *bytes, size_t count, struct error *error);
};
