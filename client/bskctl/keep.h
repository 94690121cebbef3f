/* `bskctl load --keep`: the layers that stay 16-bit and dense. */
#pragma once

#include "client/bskctl/options.h"
#include "client/files/checkpoint.h"

/*
 * `weights` has an array of layers' names for each weight. This adds to the object `kept` each
 * layer that a pattern matches, by its own name or its weight's.
 */
bool keep_choose(const struct options *options, const struct checkpoint *checkpoint,
                 json_t *weights, json_t *kept, struct error *error);
