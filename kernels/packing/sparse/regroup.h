/* Regroups a sparse matrix's elements into the K tiles of a packed weight. */
#pragma once

#include "kernels/packing/sparse/band.h"
#include "kernels/packing/tables.h"

/*
 * Chooses the form of `packed`, and unless that is dense fills in its tables. Of `band`, set the
 * first three members.
 */
bool sparse_regroup(struct band band, struct packed_weight *packed, struct weight_tables *tables,
                    struct error *error);
