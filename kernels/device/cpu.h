/* Opens a device of the cpu backend. */
#pragma once

#include "kernels/device/backend.h"

/* Appends one device to `list`. */
bool cpu_open(struct device_list *list, struct error *error);
