/* The signature of bsk_embedding. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature embedding_signature;
