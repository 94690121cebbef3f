/*
 * compressed-tensors' pack-quantized. `weight_packed` is [out, in], packed along `in`.
 * `weight_scale` is [out, groups], and `weight_zero_point` has the same axes, packed along `out`.
 */
#pragma once

#include "client/files/layer_tensors.h"

/* A convention's read(). */
bool pack_quantized_read(const struct layer *layer, bsk_weight_spec *spec, struct error *error);
