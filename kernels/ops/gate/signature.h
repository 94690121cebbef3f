/* The signature of bsk_gate. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature gate_signature;
