/* A layer as the reader of its convention sees it. */
#pragma once

#include "client/files/checkpoint.h"

struct convention;

struct layer {
    const struct checkpoint *checkpoint;
    const char *name;
    const char *values; /* the tensor that holds its elements: "" if the layer is one tensor */
    const struct convention *convention; /* NULL if none fits */
    const char *scale;                   /* the one that it has, or should have; or NULL */
};

/* Reads one of the layer's tensors. free() takes the array's data. */
static inline bool layer_read_tensor(const struct layer *layer, const char *tensor,
                                     bsk_tensor *array, struct error *error) {
    return checkpoint_read(layer->checkpoint, layer->name, tensor, array, error);
}
