/* Packs a weight on the host. device.h gives the same bytes and the same errors on a device. */
#pragma once

#include "kernels/packing/plan.h"
#include "kernels/packing/sink.h"

/* Writes all of the weight's bytes, without reserving them. It may write some before it fails. */
bool pack_on_host(const struct pack_plan *plan, struct weight_sink *sink, struct error *error);

/*
 * Plans, reserves and writes. The source must have passed weight_source_check(). Sets all of
 * `packed` but `data`.
 */
bool weight_pack(const struct weight_source *source, struct weight_sink *sink,
                 struct packed_weight *packed, struct error *error);
