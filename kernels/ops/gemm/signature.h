/* The signature of bsk_gemm. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature gemm_signature;
