/*
 * Puts new weights at the addresses of mapped ones, by replacing whole allocations. Each struct
 * mapped_weight stays and takes the new handle, so a graph that kept the old weight keeps the new.
 */
#pragma once

#include "kernels/direct/device.h"

bool direct_remap(struct direct_device *device, const struct weight_move *moves, size_t count,
                  struct allocation_source *source, struct error *error);
