/* F16 and BF16 elements are packed as they are given. */
#pragma once

#include "kernels/formats/codec.h"

HOST_DEVICE struct codec f16_codec(void) {
    return (struct codec){NULL};
}

HOST_DEVICE struct codec bf16_codec(void) {
    return (struct codec){NULL};
}
