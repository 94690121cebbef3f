/* Host memory that the daemon can map. */
#pragma once

#include "base/error.h"

/* Zeroed, mapped, and sealed at its size. The caller closes `fd` and unmaps `data`. */
bool memfd_allocate(size_t bytes, int *fd, char **data, struct error *error);
