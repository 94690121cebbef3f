/* For the tests that call the CUDA driver, which nothing links against. */
#pragma once

#include "tests/support/cuda.h"

#include <cuda.h>

static inline void *driver_function(const char *name) {
    void *function;
    assert_cuda(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, NULL));
    return function;
}

#define DRIVER(name) ((__typeof__(&(name)))driver_function(#name))
#define assert_driver(name, ...) assert_int_equal(DRIVER(name)(__VA_ARGS__), CUDA_SUCCESS)
