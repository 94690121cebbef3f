/* A table that owns descriptors. Each value points to an int. */
#pragma once

#include "base/table.h"

/* Takes `fd`, even on failure. */
bool fd_table_add(struct table *table, uint64_t key, int fd, struct error *error);
void fd_table_free(struct table *table);
