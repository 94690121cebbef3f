/* The signature of bsk_moe_route. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature moe_route_signature;
