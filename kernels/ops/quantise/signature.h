#pragma once

#include "kernels/ops/signature.h"

extern const struct signature quantise_signature;
