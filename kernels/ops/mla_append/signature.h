/* The signature of bsk_mla_append. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature mla_append_signature;
