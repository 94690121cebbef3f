/* Division by a multiplication and a shift, since a GPU has no instruction for it. */
#pragma once

#include "base/macros.h"

struct divisor {
    uint32_t multiplier;
    int32_t shift;
};

/* `value` must be positive. */
static inline struct divisor divisor_of(int64_t value) {
    int32_t shift = 31;
    while (INT64_C(1) << (shift - 31) < value)
        shift++;
    struct divisor divisor = {(uint32_t)ceil_div(INT64_C(1) << shift, value), shift};
    return divisor;
}

/* `number` must not be negative. */
HOST_DEVICE int32_t divide(int32_t number, struct divisor divisor) {
    return (int32_t)((uint64_t)(uint32_t)number * divisor.multiplier >> divisor.shift);
}
