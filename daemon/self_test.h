#pragma once

#include "kernels/device/backend.h"

/* Before its launch thread starts: a small product must be exact on each of the device's kernels.
 */
bool self_test(struct backend_device *device, struct error *error);
