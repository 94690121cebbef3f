/* Regroups a sparse matrix's elements into the K tiles of a packed weight. */
#pragma once

#include "kernels/packing/plan.h"

/*
 * Once the plan has its pattern or its mask. Chooses the form, and unless that is dense fills in
 * the tables.
 */
bool sparse_regroup(struct pack_plan *plan, struct error *error);
