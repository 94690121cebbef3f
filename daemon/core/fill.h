/*
 * Writes a planned weight's bytes, from a thread of the pool. A GPU does that in jobs of the
 * client's, which the launch thread cuts into slices as it does any other.
 */
#pragma once

#include "daemon/core/pool_work.h"
#include "daemon/core/weight_request.h"
#include "kernels/packing/plan.h"

/* The caller sets the first three members, and zeros the rest. */
struct fill {
    struct pool_work *work;
    const struct weight_request *wanted;
    struct quota_charges charges; /* for the workspace */
    struct release workspace;     /* the event loop must release it, and then refund the charges */
};

bool fill_weight(struct fill *fill, const struct pack_plan *plan, char *weight,
                 struct error *error);
