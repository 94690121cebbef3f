/* The signature of bsk_rms_norm. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature rms_norm_signature;
