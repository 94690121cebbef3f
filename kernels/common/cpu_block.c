#include "kernels/common/cpu_block.h"

#include "kernels/common/activation.h"
#include "kernels/common/scalar.h"

static float load(const struct matrix *matrix, int64_t batch, int64_t row, int64_t col) {
    return scalar_load(matrix_at(matrix, batch, row, col), matrix->dtype);
}

void cpu_block_start(struct cpu_block *block, const struct gemm *gemm, int64_t batch, int64_t token,
                     int64_t feature) {
    block->gemm = gemm;
    block->batch = batch;
    block->token = token;
    block->feature = feature;
    block->tokens = (int)min64(CPU_BLOCK_TOKENS, gemm->out.tokens - token);
    block->features = (int)min64(CPU_BLOCK_FEATURES, gemm->out.features - feature);
    memset(block->sums, 0, (size_t)block->tokens * sizeof block->sums[0]);
    memset(block->w, 0, sizeof block->w);
}

void cpu_block_load_dense(struct cpu_block *block, int64_t depth) {
    int64_t steps = min64(CPU_BLOCK_DEPTH, block->gemm->depth - depth);
    for (int f = 0; f < block->features; f++)
        for (int k = 0; k < steps; k++)
            block->w[k][f] = load(&block->gemm->w, block->batch, block->feature + f, depth + k);
}

/* A few features' sums stay in registers for a whole step. */
enum { RUN = 16 };
typedef float run __attribute__((vector_size(RUN * sizeof(float)), aligned(4), may_alias));

void cpu_block_step(struct cpu_block *block, int64_t depth) {
    int64_t steps = min64(CPU_BLOCK_DEPTH, block->gemm->depth - depth);
    float x[CPU_BLOCK_DEPTH];
    for (int t = 0; t < block->tokens; t++) {
        for (int k = 0; k < steps; k++)
            x[k] = load(&block->gemm->x, block->batch, block->token + t, depth + k);
        for (int f = 0; f < block->features; f += RUN) {
            run sums = *(run *)&block->sums[t][f];
            for (int k = 0; k < steps; k++)
                sums += x[k] * *(run *)&block->w[k][f];
            *(run *)&block->sums[t][f] = sums;
        }
    }
}

void cpu_block_finish(const struct cpu_block *block) {
    const struct epilogue *out = &block->gemm->out;
    for (int t = 0; t < block->tokens; t++) {
        for (int f = 0; f < block->features; f++) {
            char *y = matrix_at(&out->y, block->batch, block->token + t, block->feature + f);
            float value = out->alpha * block->sums[t][f];
            if (out->bias.data)
                value += load(&out->bias, block->batch, 0, block->feature + f);
            if (out->beta != 0)
                value += out->beta * scalar_load(y, out->y.dtype);
            scalar_store(y, out->y.dtype, activate(value, out->activation));
        }
    }
}
