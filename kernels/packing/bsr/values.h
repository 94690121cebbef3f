/* Reads a BSR matrix's elements by their places. */
#pragma once

#include "kernels/packing/bsr/pattern.h"

/*
 * Copies those in a window over `to`, which is zeros, row after row. Fails if repeated blocks add
 * up to more than their type holds.
 */
bool bsr_copy(const struct bsr_pattern *pattern, struct window window, element *to,
              struct error *error);
