/* The signature of bsk_mla_rope_append. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature mla_rope_append_signature;
