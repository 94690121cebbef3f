/*
 * GPTQ and AWQ. Both have `scales` [groups, out], and `qzeros` with the same axes, packed along
 * `out`. Their `qweight` is [in, out]: GPTQ packs it along `in`, and AWQ along `out`.
 */
#pragma once

#include "client/files/layer_tensors.h"

/* A convention's read(). The configuration says which of the two it is. */
bool qweight_read(const struct layer *layer, bsk_weight_spec *spec, struct error *error);
