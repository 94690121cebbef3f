/* The signature of bsk_mla_decode. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature mla_decode_signature;
