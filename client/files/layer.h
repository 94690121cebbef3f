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

/* Unlike a quantised one. */
bool layer_has_floats(const struct checkpoint *checkpoint, const char *name);

/* What a plain, unquantised checkpoint has for a layer that has passed its check. */
struct plain_tensor {
    struct tensor_name name;
    int64_t rows;       /* of the weight, or of each matrix in its batch */
    bool is_transposed; /* it is [in, out] */
};
struct plain_tensor layer_plain_tensor(const struct checkpoint *checkpoint, const char *name);

/* That its values take in the file. */
int64_t layer_bytes(const struct checkpoint *checkpoint, const char *name);

/*
 * As [out, in]. Floats stay in their own type; everything else is as libbsk takes it. Even on
 * failure, spec_free() frees the result. Several threads may read one checkpoint at once.
 */
bool layer_read(const struct checkpoint *checkpoint, const char *name, bsk_weight_spec *spec,
                struct error *error);
