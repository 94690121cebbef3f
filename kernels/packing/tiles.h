/* Packs a weight in tiles, once its tables are known. */
#pragma once

#include "kernels/packing/converter.h"
#include "kernels/packing/sink.h"
#include "kernels/packing/tables.h"

/* Reserves the whole weight, and writes all but its scales. It sorts the groups. */
bool tiles_pack(const struct converter *converter, const struct weight_tables *tables,
                struct weight_sink *sink, struct packed_weight *packed, struct error *error);
