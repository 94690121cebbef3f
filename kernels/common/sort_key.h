/* Floats as integers that have the same order, for host and device. */
#pragma once

#include "kernels/common/scalar.h"

#define KEY_SIGN (UINT32_C(1) << 31)

/* A NaN's is the greatest, and no float's is 0. */
HOST_DEVICE uint32_t key_of(float value) {
    uint32_t bits = float_bits(value == 0 ? 0 : value);
    return isnan(value) ? UINT32_MAX : bits & KEY_SIGN ? ~bits : bits | KEY_SIGN;
}
