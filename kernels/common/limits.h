/* Limits that several operations share. The limit on an axis's length is in base/tensor.h. */
#pragma once

enum {
    GEMM_MAX_BATCH = 65535,
    GEMM_MAX_PARTS = 1 << 28,
    GEMM_FEW_TOKENS = 128, /* up to here, the weight alone fixes a sum's order */
    MERGED_JOBS = 16,      /* the most jobs that one launch serves */
};
