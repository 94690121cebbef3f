/* One point of `bench moe`: calls that take turns on several routings, timed and checked. */
#pragma once

#include "client/bskctl/bench/moe_layer.h"

/* Adds the figures of one call to `point`. `copy_gbps` is 0 on a cpu daemon. */
bool moe_point_measure(const struct moe_layer *layer, bool skewed, int64_t tokens, double copy_gbps,
                       json_t *point, struct error *error);
