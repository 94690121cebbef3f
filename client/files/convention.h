/* The ways that checkpoints store a layer: which tensors it has, and what they mean. */
#pragma once

#include "client/files/layer_tensors.h"
#include "client/files/names.h"

/* The names are those of tensors within a layer, as dotted() takes them. */
struct convention {
    const char *values;
    bsk_dtype dtype;       /* of the values. None: any float type */
    const char *scales[3]; /* if there are any, a layer has exactly one of these */
    const char *others[3];
    /* Completes a spec that has the values. NULL if there is nothing to add. */
    bool (*read)(const struct layer *layer, bsk_weight_spec *spec, struct error *error);
    const char *optional[2];
    const char *scale_types; /* if not NULL, patterns for the scale's type as the file spells it */
    bool has_blocks;         /* the values have a last axis more, for the bytes of a block */
    bool has_fixed_axes;     /* they are the same for a Conv1D as for a Linear */
    bool is_flat;            /* they are a vector of the non-zeros, and `bitmask` has the rows */
};

/* The name of the tensor that holds this module's elements, or NULL if it has none. */
const char *convention_values(const struct checkpoint *checkpoint, const char *module);

/* True if the tensor holds a layer's elements. It then gives the layer's name. */
bool convention_holds_values(const struct checkpoint *checkpoint, const char *tensor,
                             struct tensor_name *layer);

/* For a module that has values, or for a tensor. */
struct layer convention_match(const struct checkpoint *checkpoint, const char *name);

/* Of the matrix or the batch of them that its values stand for. */
size_t convention_rank(const struct layer *layer);

/* True if the layer's convention reads its tensor of this name. */
bool convention_uses(const struct layer *layer, const char *tensor);

/* If a tensor of this name belongs to a convention that bsk does not support, a name for that. */
const char *convention_unsupported(const char *tensor);
