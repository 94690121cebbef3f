/* What follows a weight's elements: its tables, a scale for each row, then any for its blocks. */
#pragma once

#include "kernels/packing/plan.h"
#include "kernels/packing/writer.h"

/* Writes it, and flushes. `extents` are what the scan found, if there was one. */
bool trailer_write(const struct pack_plan *plan, const struct extent *extents,
                   struct writer *writer, struct error *error);
