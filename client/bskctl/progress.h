/* A bar on standard error, if that is a terminal. */
#pragma once

#include <stddef.h>

/* Shows nothing if `total` is 1. */
void progress_show(size_t done, size_t total);

/* `total` is at least 1. */
void progress_show_named(const char *name, size_t done, size_t total);

void progress_clear(void);
