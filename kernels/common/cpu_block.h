/* The CPU's GEMM: a block of sums, grown a step of depth at a time, then the epilogue. */
#pragma once

#include "kernels/kernels.h"

enum { CPU_BLOCK_TOKENS = 64, CPU_BLOCK_FEATURES = 128, CPU_BLOCK_DEPTH = 64 };

struct cpu_block {
    const struct gemm *gemm;
    int64_t batch, token, feature; /* where it starts */
    int tokens, features;          /* how much of it lies inside y */
    float sums[CPU_BLOCK_TOKENS][CPU_BLOCK_FEATURES];
    float w[CPU_BLOCK_DEPTH][CPU_BLOCK_FEATURES]; /* the caller fills this before each step */
};

void cpu_block_start(struct cpu_block *block, const struct gemm *gemm, int64_t batch, int64_t token,
                     int64_t feature);

/* Fills `w` from the product's dense matrix. */
void cpu_block_load_dense(struct cpu_block *block, int64_t depth);

/* Adds x[tokens, depth...] * w to the sums. */
void cpu_block_step(struct cpu_block *block, int64_t depth);
void cpu_block_finish(const struct cpu_block *block);
