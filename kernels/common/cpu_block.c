#include "kernels/common/cpu_block.h"

#include "kernels/common/activation.h"
#include "kernels/formats/element.h"

static float load(const struct matrix *matrix, int64_t batch, int64_t row, int64_t col) {
    const char *at = matrix_at(matrix, batch, row, col);
    return dtype_is_8_bit(matrix->dtype) ? element_value(*(const uint8_t *)at, matrix->dtype)
                                         : scalar_load(at, matrix->dtype);
}

void cpu_block_start(struct cpu_block *block, const struct gemm *gemm, int64_t batch, int64_t token,
                     int64_t feature) {
    block->gemm = gemm;
    block->batch = batch;
    block->token = token;
    block->feature = feature;
    block->tokens = (int)min64(CPU_BLOCK_TOKENS, gemm->out.tokens - token);
    block->features = (int)min64(CPU_BLOCK_FEATURES, gemm->out.features - feature);
    block->depth = step_depth(gemm->x.dtype);
    block->block_scales = gemm->weight ? block_scales_of(gemm->weight) : (struct matrix){0};
    memset(block->sums, 0, (size_t)block->tokens * sizeof block->sums[0]);
    cpu_block_clear_w(block);
}

void cpu_block_clear_w(struct cpu_block *block) {
    memset(block->w, 0, (size_t)block->depth * sizeof block->w[0]);
}

void cpu_block_load_dense(struct cpu_block *block, int64_t first) {
    int64_t depth = min64(block->depth, block->gemm->depth - first);
    for (int f = 0; f < block->features; f++)
        for (int k = 0; k < depth; k++)
            block->w[k][f] = load(&block->gemm->w, block->batch, block->feature + f, first + k);
}

/* A few features' sums stay in registers for a whole step. */
enum { RUN = 16 };
typedef float run __attribute__((vector_size(RUN * sizeof(float)), aligned(4), may_alias));

void cpu_block_step(struct cpu_block *block, int64_t first) {
    const struct gemm *gemm = block->gemm;
    int64_t depth = min64(block->depth, gemm->depth - first);

    double w_scale = scale_at(&block->block_scales, block->batch, block->feature / SCALE_BLOCK,
                              first / SCALE_BLOCK);
    float x[COUNT_OF(block->w)];
    for (int t = 0; t < block->tokens; t++) {
        double scale = w_scale * scale_at(&gemm->group_scales, block->batch, block->token + t,
                                          first / SCALE_BLOCK);
        for (int k = 0; k < depth; k++)
            x[k] = load(&gemm->x, block->batch, block->token + t, first + k);
        for (int f = 0; f < block->features; f += RUN) {
            run sums = {0};
            for (int k = 0; k < depth; k++)
                sums += x[k] * *(run *)&block->w[k][f];
            for (int i = 0; i < RUN; i++)
                block->sums[t][f + i] += scale * sums[i];
        }
    }
}

void cpu_block_finish(const struct cpu_block *block) {
    const struct epilogue *out = &block->gemm->out;

    for (int t = 0; t < block->tokens; t++) {
        double scale =
            (double)out->alpha * scale_at(&out->token_scales, block->batch, block->token + t, 0);
        for (int f = 0; f < block->features; f++) {
            char *y = matrix_at(&out->y, block->batch, block->token + t, block->feature + f);
            float value =
                (float)(block->sums[t][f] * scale *
                        scale_at(&out->feature_scales, block->batch, block->feature + f, 0));
            if (out->bias.data)
                value += load(&out->bias, block->batch, 0, block->feature + f);
            if (out->beta != 0)
                value += out->beta * scalar_load(y, out->y.dtype);
            scalar_store(y, out->y.dtype, activate(value, out->activation));
        }
    }
}
