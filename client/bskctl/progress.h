/* A bar on standard error, if that is a terminal. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The bar goes by the bytes. As in "57/225, 3.2 of 14.9 GiB". */
void progress_show_bytes(size_t done, size_t total, int64_t done_bytes, int64_t total_bytes);

/* `total` is at least 1. */
void progress_show_named(const char *name, size_t done, size_t total);

void progress_clear(void);
