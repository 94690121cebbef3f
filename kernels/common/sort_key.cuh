// Floats as integers that have the same order, for the warp's reductions and for radix passes.
#pragma once

#include "kernels/common/ptx.cuh"

// A NaN's is the greatest, and no float's is NO_KEY.
using Key = uint32_t;
constexpr Key NO_KEY = 0, KEY_SIGN = 1U << 31;

DEVICE Key key_of(float value) {
    Key bits = __float_as_uint(value == 0 ? 0 : value);
    return isnan(value) ? UINT32_MAX : bits & KEY_SIGN ? ~bits : bits | KEY_SIGN;
}

DEVICE float value_of(Key key) {
    return __uint_as_float(key & KEY_SIGN ? key ^ KEY_SIGN : ~key);
}

// The greatest of some keys. Of equal ones, it is the first that was offered.
struct Greatest {
    Key key = NO_KEY;
    int index = 0;

    DEVICE void offer(Key other, int its_index) {
        if (other > key)
            *this = {other, its_index};
    }

    // Of equal ones, the one with the least index.
    DEVICE Greatest in_warp() const {
        Key best = __reduce_max_sync(ALL_LANES, key);
        return {best, __reduce_min_sync(ALL_LANES, key == best ? index : INT32_MAX)};
    }
};
