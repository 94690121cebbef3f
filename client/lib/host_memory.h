/* Host memory that this process shares with the daemon, but not with its forked children. */
#pragma once

#include "base/error.h"

/* The caller closes `memfd`. */
bool host_memory_allocate(size_t bytes, int *memfd, char **base, struct error *error);
void host_memory_free(char *base);
