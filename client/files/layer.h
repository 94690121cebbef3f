/*
 * The matrices in a checkpoint. A layer is the tensors under one prefix, in any of the conventions
 * in docs/files.md, or else one tensor on its own.
 */
#pragma once

#include "client/files/checkpoint.h"

/* An array of their names. With `linear_only`, just the linear layers of a model. */
json_t *layer_list(const struct checkpoint *checkpoint, bool linear_only);

/* The name of the layer that has this name, or a tensor of this name. NULL if there is none. */
json_t *layer_named(const struct checkpoint *checkpoint, const char *key);

/*
 * Floats stay in their own type; everything else is as libbsk takes it. Even on failure,
 * spec_free() frees the result.
 */
bool layer_read(const struct checkpoint *checkpoint, const char *name, bsk_weight_spec *spec,
                struct error *error);
