/* The gate's job struct and signature. */
#pragma once

#include "kernels/ops/signature.h"

/* y = activation(the left half of x) * its right half. Callers reach it through a gated GEMM. */
struct gate_job {
    bsk_job job;
    bsk_tensor x, y;
    bsk_activation activation;
};

extern const struct signature gate_signature;
