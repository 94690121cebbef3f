/* A matrix as its creator gave it, and what it is to become. */
#pragma once

#include "kernels/formats/format.h"

/* Its tensors have passed tensor_measure(), and for packing they lie in host memory. */
struct weight_source {
    bsk_structure structure;
    int64_t batch, rows, cols; /* the caller's only for BSR */
    bsk_tensor values, row_offsets, columns;
    bsk_tensor scales, block_scales;
    struct weight_type type; /* with no dtype, it takes that of the values */
    bool prune;
    bool stays_sparse; /* even if the dense form is faster */
};

/* Checks all but the numbers in its tensors, and fills in what follows from their shapes. */
bool weight_source_check(struct weight_source *source, struct error *error);

static inline bool source_is_quantised_here(const struct weight_source *source) {
    return dtype_is_half(source->values.dtype) && !dtype_is_half(source->type.dtype);
}

/* A rectangle of one matrix. It may overhang. */
struct window {
    int64_t matrix, top, left, rows, cols;
};
