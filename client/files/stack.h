/* Makes one batch of many dense matrices, which are read one at a time. */
#pragma once

#include "client/files/array.h"

struct stack {
    int64_t matrices, parts; /* a matrix has the rows of this many parts, in turn */
    int64_t added;
    bsk_weight_spec whole; /* even after a failure, spec_free() frees it */
};

/* Copies the next part, as layer_read() gives it. All must have the same shape and format. */
bool stack_add(struct stack *stack, const bsk_weight_spec *part, struct error *error);
