/* Pairs a sparse weight's groups, so that two blocks of a cluster can share each load of x. */
#pragma once

#include "kernels/packing/tables.h"

/*
 * Sets `paired_groups`, once the K tiles are listed. If fine groups are nearly paired, it gives
 * each an empty K tile wherever the other has one more.
 */
bool tables_pair_groups(struct packed_weight *packed, struct weight_tables *tables,
                        struct error *error);
