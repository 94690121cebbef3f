/* The signature of bsk_grouped_gemm. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature grouped_gemm_signature;
