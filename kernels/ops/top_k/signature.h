/* The signature of bsk_top_k. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature top_k_signature;
