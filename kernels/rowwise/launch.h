#pragma once

#include "kernels/common/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

extern const struct kernel_set rowwise_kernels;

#ifdef __cplusplus
}
#endif
