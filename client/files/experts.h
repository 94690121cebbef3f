/* Finds the experts of a checkpoint, to be loaded as one batch for each of their two products. */
#pragma once

#include "client/files/checkpoint.h"

/* True for a layer of one expert, such as "mlp.experts.7.up_proj". */
bool is_experts_layer(const char *layer);

/* True for a tensor that is known to hold all of a layer's experts as [experts, in, out]. */
bool is_transposed_experts(const struct checkpoint *checkpoint, const char *tensor);

/*
 * `weights` has an array of layers' names for each weight. This replaces the weights of each set of
 * experts with two, whose layers go expert by expert. `stacks` gets the experts' count for each.
 */
bool experts_group_layers(json_t *weights, json_t *stacks, struct error *error);
