/*
 * The values for which a weight is refused. A pass notes the first of each kind and goes on, so the
 * error is the same in whatever order its threads run.
 */
#pragma once

#include "kernels/packing/source.h"

/* Within a row, the earlier kind is reported. */
enum bad_value {
    SUM_OVERFLOWS,
    SCALE_IS_NAN,
    SCALE_NOT_FINITE,
    ZERO_POINT_TOO_LARGE,
    CODE_IS_NAN,
    THIRD_OF_FOUR,
    NOT_FINITE,
    BAD_VALUE_KINDS
};

/* It starts as zeros. */
struct bad_values {
    uint64_t first[BAD_VALUE_KINDS]; /* the complement of (matrix, row, column), or 0 for none */
};

enum { POSITION_BITS = 24 }; /* of a row or a column */

HOST_DEVICE void bad_value_note(struct bad_values *bad, enum bad_value kind, struct position at) {
    uint64_t *first = &bad->first[kind];
    uint64_t row = (uint64_t)at.matrix << POSITION_BITS | (uint64_t)at.row;
    uint64_t key = ~(row << POSITION_BITS | (uint64_t)at.col);
    if (key <= *first)
        return;
#ifdef __CUDA_ARCH__
    atomicMax((unsigned long long *)first, key);
#else
    *first = key;
#endif
}

/* Fails if any was noted. */
bool bad_values_report(const struct bad_values *bad, const struct weight_source *source,
                       struct error *error);
