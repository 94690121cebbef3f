/* The activations, for host and device. Each passes a NaN on. */
#pragma once

#include "base/macros.h"

#include <bsk/jobs.h>
#include <math.h>

HOST_DEVICE float relu(float x) {
    return x < 0 ? 0 : x;
}

/* SiLU and tanh-GELU are both x * sigmoid(x * (linear + cubic * x^2)). */
struct sigmoid_terms {
    float linear, cubic;
};

HOST_DEVICE struct sigmoid_terms sigmoid_terms_of(bsk_activation activation) {
    const float twice_sqrt_2_over_pi = 1.5957691216F;
    const struct sigmoid_terms gelu = {twice_sqrt_2_over_pi, 0.044715F * twice_sqrt_2_over_pi};
    const struct sigmoid_terms silu = {1, 0};
    return activation == BSK_GELU_TANH ? gelu : silu;
}

HOST_DEVICE float times_sigmoid(float x, struct sigmoid_terms terms) {
    float logit = x * (terms.linear + terms.cubic * x * x);
#ifdef __CUDA_ARCH__
    return __fdividef(x, 1 + __expf(-logit));
#else
    return x / (1 + expf(-logit));
#endif
}

HOST_DEVICE float activate(float x, bsk_activation activation) {
    if (activation == BSK_IDENTITY)
        return x;
    return activation == BSK_RELU ? relu(x) : times_sigmoid(x, sigmoid_terms_of(activation));
}
