/* Quantises to INT8. */
#pragma once

#include "kernels/formats/codec.h"

HOST_DEVICE void int8_encode(const float *values, element *run) {
    for (int i = 0; i < QUANTISED_RUN; i++)
        run[i] = element_nearest(values[i], BSK_I8);
}

HOST_DEVICE struct codec int8_codec(void) {
    return (struct codec){int8_encode};
}
