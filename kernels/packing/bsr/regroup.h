/* Regroups a pattern's blocks into the strips and K tiles of a packed weight. */
#pragma once

#include "kernels/packing/bsr/pattern.h"
#include "kernels/packing/tables.h"

/* Chooses the form, and unless that is dense fills in the tables. */
bool bsr_regroup(const struct bsr_pattern *pattern, struct packed_weight *packed,
                 struct weight_tables *tables, struct error *error);
