/* Host memory that the daemon can map. */
#pragma once

#include "base/error.h"

/* Zeroed, mapped, and sealed at its size. The caller closes `fd` and unmaps `data`. */
bool memfd_allocate(size_t bytes, int *fd, char **data, struct error *error);

/* This takes no page faults and zeroes no pages, unlike storing to its mapping. */
bool memfd_write(int fd, uint64_t offset, const void *data, uint64_t bytes, struct error *error);

/* A copy of `data` that nobody can change. The caller closes `fd`. */
bool memfd_copy(const void *data, size_t bytes, int *fd, struct error *error);
