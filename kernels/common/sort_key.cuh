// Sort keys (sort_key.h) in a warp's reductions.
#pragma once

#include "kernels/common/ptx.cuh"
#include "kernels/common/sort_key.h"

using Key = uint32_t;
constexpr Key NO_KEY = 0;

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
