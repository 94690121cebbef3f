/* The CPU's GEMM: a block of sums, grown a step of depth at a time, then the epilogue. */
#pragma once

#include "kernels/packed/layout.h"

enum { CPU_BLOCK_TOKENS = 64, CPU_BLOCK_FEATURES = COARSE_GROUP };

struct cpu_block {
    const struct gemm *gemm;
    int64_t batch, token, feature; /* where it starts */
    int tokens, features;          /* how much of it lies inside y */
    int depth;                     /* of a step */
    struct matrix block_scales;
    double sums[CPU_BLOCK_TOKENS][CPU_BLOCK_FEATURES]; /* exact for I8, as a step's are in FP32 */
    float w[2 * STEP_COLS][CPU_BLOCK_FEATURES];        /* the caller fills this before each step */
};

void cpu_block_start(struct cpu_block *block, const struct gemm *gemm, int64_t batch, int64_t token,
                     int64_t feature);

void cpu_block_clear_w(struct cpu_block *block);

/* Fills `w` from the product's dense matrix, starting at this depth. */
void cpu_block_load_dense(struct cpu_block *block, int64_t first);

/* Adds x[tokens, first...] * w to the sums. */
void cpu_block_step(struct cpu_block *block, int64_t first);
void cpu_block_finish(const struct cpu_block *block);
