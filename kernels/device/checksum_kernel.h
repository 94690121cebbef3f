#pragma once

#include "kernels/common/gpu.h"

BEGIN_C_LINKAGE

extern const struct kernel_set checksum_kernels;

/* Adds the terms of the CHECKSUM_UNITs from `begin` to `end` of `data` to `*sum`. */
struct checksum_slice {
    const char *data;
    uint64_t begin, end, key;
    unsigned long long *sum; /* in device memory */
};

bool checksum_launch(const struct gpu_context *context, struct checksum_slice slice,
                     struct error *error);

END_C_LINKAGE
