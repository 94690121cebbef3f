/* Reads the Matrix Market text format. */
#pragma once

#include "client/files/array.h"

#include <stdio.h>

/*
 * `coordinate` gives CSR and `array` a dense matrix, in F16 or BF16. `bytes` is the file's size.
 * Even on failure, spec_free() frees the result.
 */
bool matrix_market_read(FILE *file, int64_t bytes, bsk_dtype dtype, bsk_weight_spec *spec,
                        struct error *error);
