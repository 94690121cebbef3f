#pragma once

#include "client/files/array.h"

/* Regroups a dense matrix or batch, or one CSR matrix, into the blocks that hold a non-zero. Even
 * on failure, spec_free() frees it. */
bool spec_regroup(bsk_weight_spec *spec, int64_t block_rows, int64_t block_cols,
                  struct error *error);
