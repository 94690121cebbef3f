/* A matrix as its creator gave it, and what it is to become. */
#pragma once

#include "kernels/formats/format.h"

/*
 * Its tensors have passed tensor_measure(). For packing they lie in host memory, but
 * pack_on_device() also takes `values`, on the device, and with U8 codes their
 * `block_scales` and `zero_points`.
 */
struct weight_source {
    bsk_structure structure;
    int64_t batch, rows, cols; /* the caller's only for BSR */
    bsk_tensor values, row_offsets, columns;
    bsk_tensor scales, block_scales, zero_points;
    int64_t group_size;      /* as it was asked for */
    struct weight_type type; /* with no dtype, it takes that of the values */
    bool prune;
    bool stays_sparse;  /* BSR does, even if the dense form is faster */
    bool drops_zeros;   /* a dense matrix is treated as a sparse one, of its non-zeros */
    bool becomes_dense; /* BSR does, whatever it has */
};

/* Checks all but the numbers in its tensors, and fills in what follows from their shapes. */
bool weight_source_check(struct weight_source *source, struct error *error);

static inline bool source_is_quantised_here(const struct weight_source *source) {
    return dtype_is_half(source->values.dtype) && !dtype_is_half(source->type.dtype);
}

/* True if packing takes a first pass, to find each row's scale. */
static inline bool source_is_scanned(const struct weight_source *source) {
    return source_is_quantised_here(source) || source->type.group_size;
}
