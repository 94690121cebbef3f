/* The activations, for host and device. Each passes a NaN on. */
#pragma once

#include "base/macros.h"

#include <bsk/jobs.h>
#include <math.h>

HOST_DEVICE float relu(float x) {
    return x < 0 ? 0 : x;
}

/* SiLU and tanh-GELU are both x * sigmoid(x * (linear + cubic * x^2)). */
struct gate {
    float linear, cubic;
};

HOST_DEVICE struct gate activation_gate(bsk_activation activation) {
    const float twice_sqrt_2_over_pi = 1.5957691216F;
    const struct gate gelu = {twice_sqrt_2_over_pi, 0.044715F * twice_sqrt_2_over_pi};
    const struct gate silu = {1, 0};
    return activation == BSK_GELU_TANH ? gelu : silu;
}

HOST_DEVICE float gated(float x, struct gate gate) {
    float logit = x * (gate.linear + gate.cubic * x * x);
#ifdef __CUDA_ARCH__
    return __fdividef(x, 1 + __expf(-logit));
#else
    return x / (1 + expf(-logit));
#endif
}

HOST_DEVICE float activate(float x, bsk_activation activation) {
    if (activation == BSK_IDENTITY)
        return x;
    return activation == BSK_RELU ? relu(x) : gated(x, activation_gate(activation));
}
