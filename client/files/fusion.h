/* Groups layers that read the same input, such as q, k and v, to be loaded as one weight. */
#pragma once

#include "base/error.h"

#include <jansson.h>

enum { MOST_FUSED_LAYERS = 3 };

/*
 * `weights` has an array of layers' names for each weight. This replaces each complete set of
 * weights that can be fused with one that has all of their layers.
 */
bool fusion_group_layers(json_t *weights, bool with_mla, struct error *error);
