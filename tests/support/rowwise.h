/* Checks of row-wise results against FP64. */
#pragma once

#include "verify/guarded_tensor.h"

/* Allows for FP32 arithmetic and one rounding. */
void assert_near(const struct guarded_tensor *y, int64_t token, int64_t col, double want);

/* y is the RMSNorm of x. A gain with no bytes is 1. */
void assert_normed(const struct guarded_tensor *x, const struct guarded_tensor *gain,
                   const struct guarded_tensor *y, double epsilon);
