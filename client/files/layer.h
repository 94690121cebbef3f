/*
 * Reads one matrix of a checkpoint. A layer is a module whose tensors follow one of the conventions
 * in docs/files.md, or else one tensor on its own.
 */
#pragma once

#include "client/files/convention.h"

/* For messages: the layer whose tensors have no prefix goes by "weight". */
static inline const char *layer_title(const char *name) {
    return *name ? name : "weight";
}

/* Finds what can be wrong with it without reading its tensors. */
bool layer_check(const struct checkpoint *checkpoint, const char *name, struct error *error);

/*
 * As [out, in]. Floats stay in their own type; everything else is as libbsk takes it. Even on
 * failure, spec_free() frees the result.
 */
bool layer_read(const struct checkpoint *checkpoint, const char *name, bsk_weight_spec *spec,
                struct error *error);
