/* Opens the devices that a selection names. */
#pragma once

#include "kernels/device/backend.h"

/* `selection` is as --device takes it. `portable` rules out the Hopper kernels. */
bool backend_open(const char *selection, bool portable, struct device_list *list,
                  struct error *error);

void backend_close_all(struct device_list *list);
