/* For clients that call the CUDA runtime themselves. */
#pragma once

#include "base/error.h"

#include <cuda_runtime_api.h>

static inline bool check_cuda(cudaError_t status, struct error *error) {
    return status == cudaSuccess || fail(error, BSK_SYSTEM, "CUDA: %s", cudaGetErrorString(status));
}
