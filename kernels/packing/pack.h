/* Packs a weight: chooses its layout, then converts and writes its elements. */
#pragma once

#include "kernels/packing/sink.h"
#include "kernels/packing/source.h"

/* The source must have passed weight_source_check(). Sets all of `packed` but `data`. */
bool weight_pack(const struct weight_source *source, struct weight_sink *sink,
                 struct packed_weight *packed, struct error *error);
