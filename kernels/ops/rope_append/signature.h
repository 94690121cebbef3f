/* The signature of bsk_rope_append. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature rope_append_signature;
