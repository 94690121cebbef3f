/* One point of `bench layers`: a sequence of bsk's beside one of cuBLAS's, timed and checked. */
#pragma once

#include "client/bskctl/bench/layers_sequence.h"

/*
 * Adds its figures to `point`. A time is of one product, or of them all if they have their own
 * outputs. `peer` is not used on a cpu daemon.
 */
bool point_measure(const struct sequence *ours, const struct sequence *peer, int64_t tokens,
                   json_t *point, struct error *error);

/* Adds the memory bound of a product that reads `bytes`, and its time over that. */
void point_add_bound(json_t *point, double bytes, double copy_gbps);
