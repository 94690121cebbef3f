/* Writes the scales of a weight that is not 16-bit: one for each row, then any for its blocks. */
#pragma once

#include "kernels/packing/converter.h"
#include "kernels/packing/sink.h"

bool scales_write(const struct converter *converter, struct weight_sink *sink,
                  const struct packed_weight *weight, struct error *error);
