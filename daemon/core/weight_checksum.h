/*
 * Tells the next daemon whether a weight is still as it was packed. Any thread may call these, once
 * the weight has its place and its description.
 */
#pragma once

#include "daemon/core/weight.h"

/* `tables` are the bytes of the daemon's copy, if it has one. */
bool weight_take_checksums(struct weight *weight, const void *tables, struct error *error);

/* Fails if it has changed. It makes the daemon's copy of the tables, unless `table_bytes` is 0. */
bool weight_verify(struct weight *weight, uint64_t table_bytes, struct error *error);
