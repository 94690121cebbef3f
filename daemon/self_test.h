/* Checks at start-up that a device computes correctly. */
#pragma once

#include "kernels/device/backend.h"

/* Before the launch thread starts: a small product must be exact on each GEMM kernel. */
bool self_test(struct backend_device *device, struct error *error);
