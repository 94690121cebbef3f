/* The tensors that are harmless, because no linear layer's weight depends on them. */
#pragma once

#include "client/files/checkpoint.h"

#define KIND_EMBEDDINGS "embeddings"
#define KIND_ACTIVATION_SCALES "scales of activations or caches"

/* These give the kind of such a tensor, in the plural, and NULL for any other. */

/* For one that belongs to a layer, by its name within the layer. */
const char *harmless_in_layer(const char *tensor);

/* For one that belongs to no layer, if its name shows what it is. */
const char *harmless_by_name(const struct checkpoint *checkpoint, const char *tensor);

/* For one that belongs to no layer, if its shape does. */
const char *harmless_by_shape(const struct checkpoint *checkpoint, const char *tensor);

/* True if it holds the matrices of several experts. */
bool is_stacked_experts(const struct checkpoint *checkpoint, const char *tensor);
