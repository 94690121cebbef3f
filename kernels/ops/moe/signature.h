/* The signature of bsk_moe. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature moe_signature;
