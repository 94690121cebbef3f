/* Limits that several operations share. The limit on an axis's length is in base/tensor.h. */
#pragma once

enum {
    GEMM_MAX_BATCH = 65535,
    GEMM_MAX_PARTS = 1 << 28,
    GEMM_FEW_TOKENS = 128,          /* up to here, the weight alone fixes a sum's order */
    MERGED_JOBS = 16,               /* the most jobs that one launch serves */
    OUT_BOX = 64,                   /* tokens and features of a TMA box of output */
    SM90_SHARED_BYTES = 227 * 1024, /* the most that a block on Hopper can have */
};
