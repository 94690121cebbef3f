/* compressed-tensors' layers that give their non-zeros, and a bit for each element. */
#pragma once

#include "client/files/layer_tensors.h"

/* Each takes a spec whose values are the non-zeros, and makes them the whole matrix. */
bool bitmask_read_2_4(const struct layer *layer, bsk_weight_spec *spec, struct error *error);
bool bitmask_read_scattered(const struct layer *layer, bsk_weight_spec *spec, struct error *error);
