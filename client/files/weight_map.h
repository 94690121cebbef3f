/* Writes weights.json, which says where each matrix of a model's state dict lies (docs/files.md).
 */
#pragma once

#include "client/files/checkpoint.h"

/*
 * `weights` has, for each weight, an array of the checkpoint's layers that make it. `stacks` has
 * the count of experts for each weight that is stacked from them. `copies` has, for each layer that
 * is in none of those, the name of a weight with the same matrix.
 */
bool weight_map_write(const struct checkpoint *checkpoint, json_t *weights, const json_t *stacks,
                      json_t *copies, struct contents *contents, struct error *error);
