/* Opens the devices of the cuda backend. */
#pragma once

#include "kernels/device/backend.h"

/* Appends to `list`. `name` is "all", a number or a UUID. */
bool cuda_open(const char *name, bool portable, struct device_list *list, struct error *error);
