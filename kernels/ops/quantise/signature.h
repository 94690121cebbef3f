/* The signature of bsk_quantise. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature quantise_signature;
