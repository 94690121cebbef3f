/* The signature of bsk_sparse_mla_decode. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature sparse_mla_decode_signature;
