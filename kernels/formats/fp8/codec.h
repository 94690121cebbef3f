/* Quantises to FP8. */
#pragma once

#include "kernels/formats/codec.h"

HOST_DEVICE void fp8_encode(const float *values, element *run) {
    for (int i = 0; i < QUANTISED_RUN; i++)
        run[i] = element_nearest(values[i], BSK_E4M3);
}

HOST_DEVICE struct codec fp8_codec(void) {
    return (struct codec){fp8_encode};
}
