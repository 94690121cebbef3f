/* The CPU's GEMM: a block of sums, accumulated some columns at a time, and then the epilogue. */
#pragma once

#include "kernels/formats/layout.h"
#include "kernels/ops/gemm/gemm.h"

enum { CPU_BLOCK_TOKENS = 64, CPU_BLOCK_FEATURES = COARSE_STRIP, CPU_BLOCK_DEPTH = 256 };

struct cpu_token {
    const struct gemm *gemm;
    int64_t batch, index;
};

/* Its tokens may belong to several products, if those have one weight. */
struct cpu_block {
    struct cpu_token tokens[CPU_BLOCK_TOKENS];
    int token_count;

    int64_t feature; /* its first */
    int features;    /* that lie inside y */
    struct matrix block_scales;
    double sums[CPU_BLOCK_TOKENS][CPU_BLOCK_FEATURES]; /* exact for I8, as are the FP32 terms */
    float w[CPU_BLOCK_FEATURES][CPU_BLOCK_DEPTH];      /* the weight's current columns */
};

/* Takes what it has room for off the front of `tokens`. True if the block is then full. */
bool cpu_block_add_tokens(struct cpu_block *block, const struct gemm *gemm, int64_t batch,
                          struct range *tokens);

/* Zeroes the sums, for the features from `feature` on. Add the tokens first; they are kept. */
void cpu_block_start(struct cpu_block *block, int64_t feature);

/* Adds x[tokens, first...] * w to the sums, once the caller has filled `depth` columns of w. */
void cpu_block_accumulate(struct cpu_block *block, int64_t first, int depth);

/* Adds the products of one element of a 16-bit weight. `feature` counts from the block's first. */
void cpu_block_add_element(struct cpu_block *block, int feature, int64_t col, float value);

/* Accumulates over the whole depth of the product's dense matrix. */
void cpu_block_add_dense(struct cpu_block *block);

void cpu_block_finish(const struct cpu_block *block);
