/* Packs a weight in the dense form: a plain matrix. */
#pragma once

#include "kernels/packing/converter.h"
#include "kernels/packing/sink.h"

/* Sets the form of `packed`, reserves it whole, and writes all but its scales. */
bool dense_pack(const struct converter *converter, struct weight_sink *sink,
                struct packed_weight *packed, struct error *error);
