/* Maps a client's memfd, once it is sure that no access to the mapping can fault. */
#pragma once

#include "kernels/device/backend.h"

/* The bytes that it holds, and always will. */
bool memfd_measure(int fd, uint64_t *bytes, struct error *error);

/* `protection` is as mmap() takes it. `at` is NULL, or a place to map it over. */
bool memfd_map(int fd, char *at, uint64_t bytes, int protection, struct memory *memory,
               struct error *error);
void memfd_unmap(const struct memory *memory);
