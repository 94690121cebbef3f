/* Limits that several operations share. base/tensor.h has the one on an axis. */
#pragma once

enum {
    GEMM_MAX_BATCH = 65535,
    GEMM_MAX_PARTS = 1 << 28,
    GEMM_FEW_TOKENS =
        128,          /* up to this many, a packed weight alone decides the order of the sums */
    MERGED_JOBS = 16, /* the most that one launch serves */
};
