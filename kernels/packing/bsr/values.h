/* Reads a BSR matrix's elements by row and column. */
#pragma once

#include "kernels/packing/bsr/pattern.h"

/*
 * Copies a window's elements, row after row, into `to`, which must start as zeros. Fails if
 * repeated blocks add up to more than their type holds.
 */
bool bsr_copy(const struct bsr_pattern *pattern, struct window window, element *to,
              struct error *error);
