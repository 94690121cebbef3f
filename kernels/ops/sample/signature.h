/* The signature of bsk_sample. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature sample_signature;
