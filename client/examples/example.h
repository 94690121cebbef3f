/* How the examples give up. */
#pragma once

#include <bsk/bsk.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(int ok, const char *cause) {
    if (!ok) {
        fprintf(stderr, "%s\n", cause);
        exit(EXIT_FAILURE);
    }
}

static inline void check(bsk_status status) {
    require(status == BSK_OK, bsk_last_error());
}

#ifdef CUDART_VERSION
static inline void check_cuda(cudaError_t status) {
    require(status == cudaSuccess, cudaGetErrorString(status));
}
#endif
