/* The ways that checkpoints store a layer: which tensors it has, and what they mean. */
#pragma once

#include "client/files/checkpoint.h"

struct layer;

/* The names are those of tensors within a layer. */
struct convention {
    const char *values;
    bsk_dtype dtype;       /* of the values. None: any float type */
    const char *scales[3]; /* if there are any, a layer has exactly one of these */
    const char *others[2];
    /* Completes a spec that has the values. NULL if there is nothing to add. */
    bool (*read)(const struct layer *layer, bsk_weight_spec *spec, struct error *error);
};

struct layer {
    const struct checkpoint *checkpoint;
    const char *name;
    const char *values; /* the tensor that holds its elements: "" if the layer is one tensor */
    const struct convention *convention; /* NULL if none fits */
    const char *scale;                   /* the one that it has, or should have; or NULL */
};

/* The name of the tensor that holds this module's elements, or NULL if it has none. */
const char *convention_values(const struct checkpoint *checkpoint, const char *module);

/* For a module that has values, or for a tensor. */
struct layer convention_match(const struct checkpoint *checkpoint, const char *name);

/* True if the layer's convention reads its tensor of this name. */
bool convention_uses(const struct layer *layer, const char *tensor);

/* If a tensor of this name belongs to a convention that bsk does not support, a name for that. */
const char *convention_unsupported(const char *tensor);
