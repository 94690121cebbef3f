/* The signature of bsk_gqa_decode. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature gqa_decode_signature;
