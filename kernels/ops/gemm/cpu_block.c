#include "kernels/ops/gemm/cpu_block.h"

#include "kernels/common/activation.h"
#include "kernels/formats/element.h"

/* A few features' sums stay in vector registers for a whole cpu_block_accumulate(). */
enum { LANES = 4, FEATURES_AT_ONCE = 8, CACHE_LINE = 64 };
typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

/* Part of a row, and zeros up to a multiple of LANES. */
static void load_row(float *to, const struct matrix *matrix, int64_t batch, int64_t row,
                     int64_t first, int count) {
    const void *from = matrix_at(matrix, batch, row, first);
    element gathered[CPU_BLOCK_DEPTH];
    if (matrix->col_stride != 1 || !dtype_is_half(matrix->dtype)) {
        load_elements(gathered, from, matrix->dtype, matrix->col_stride, count);
        from = gathered;
    }
    element_values(to, from, matrix->dtype, count);
    for (int i = count; i % LANES; i++)
        to[i] = 0;
}

bool cpu_block_add_tokens(struct cpu_block *block, const struct gemm *gemm, int64_t batch,
                          struct range *tokens) {
    while (tokens->begin < tokens->end && block->token_count < CPU_BLOCK_TOKENS)
        block->tokens[block->token_count++] = (struct cpu_token){gemm, batch, tokens->begin++};
    return block->token_count == CPU_BLOCK_TOKENS;
}

void cpu_block_start(struct cpu_block *block, int64_t feature) {
    const struct gemm *gemm = block->tokens[0].gemm;
    block->feature = feature;
    block->features = (int)min64(CPU_BLOCK_FEATURES, gemm->out.features - feature);
    block->block_scales = gemm->weight ? block_scales_of(gemm->weight) : (struct matrix){0};
    memset(block->sums, 0, (size_t)block->token_count * sizeof block->sums[0]);
    for (int f = block->features; f % FEATURES_AT_ONCE; f++)
        memset(block->w[f], 0, sizeof block->w[f]);
}

static void add_products(double *sums, const float *x, const float *w, int depth, double scale) {
    lanes partial[FEATURES_AT_ONCE] = {0};
    for (int k = 0; k < depth; k += LANES) {
#pragma GCC unroll 8
        for (int f = 0; f < FEATURES_AT_ONCE; f++)
            partial[f] += *(const lanes *)&x[k] * *(const lanes *)&w[f * CPU_BLOCK_DEPTH + k];
    }
#pragma GCC unroll 8
    for (int f = 0; f < FEATURES_AT_ONCE; f++)
        sums[f] += scale * ((partial[f][0] + partial[f][2]) + (partial[f][1] + partial[f][3]));
}

void cpu_block_accumulate(struct cpu_block *block, int64_t first, int depth) {
    double w_scale = scale_at(&block->block_scales, block->tokens[0].batch,
                              block->feature / SCALE_BLOCK, first / SCALE_BLOCK);
    float x[CPU_BLOCK_DEPTH];
    depth = (int)min64(depth, block->tokens[0].gemm->depth - first);
    for (int t = 0; t < block->token_count; t++) {
        struct cpu_token token = block->tokens[t];
        double scale = w_scale * scale_at(&token.gemm->group_scales, token.batch, token.index,
                                          first / SCALE_BLOCK);
        load_row(x, &token.gemm->x, token.batch, token.index, first, depth);
        for (int f = 0; f < block->features; f += FEATURES_AT_ONCE)
            add_products(&block->sums[t][f], x, (const float *)block->w + f * CPU_BLOCK_DEPTH,
                         depth, scale);
    }
}

void cpu_block_add_element(struct cpu_block *block, int feature, int64_t col, float value) {
    for (int t = 0; t < block->token_count; t++) {
        struct cpu_token token = block->tokens[t];
        const struct matrix *x = &token.gemm->x;
        block->sums[t][feature] +=
            (double)value * scalar_load(matrix_at(x, token.batch, token.index, col), x->dtype);
    }
}

/* The hardware prefetcher does not predict so many short runs of memory. */
static void prefetch_row(const struct matrix *w, int64_t batch, int64_t row, int64_t first,
                         int count) {
    const char *from = matrix_at(w, batch, row, first);
    for (int at = 0; w->col_stride == 1 && at < count * dtype_size(w->dtype); at += CACHE_LINE)
        __builtin_prefetch(from + at);
}

void cpu_block_add_dense(struct cpu_block *block) {
    enum { ROWS_AHEAD = 4 };
    const struct gemm *gemm = block->tokens[0].gemm;
    int64_t batch = block->tokens[0].batch;
    int depth_at_once = block->block_scales.data ? SCALE_BLOCK : CPU_BLOCK_DEPTH;
    for (int64_t first = 0; first < gemm->depth; first += depth_at_once) {
        int depth = (int)min64(depth_at_once, gemm->depth - first);
        for (int f = 0; f < block->features; f++) {
            if (f + ROWS_AHEAD < block->features)
                prefetch_row(&gemm->w, batch, block->feature + f + ROWS_AHEAD, first, depth);
            load_row(block->w[f], &gemm->w, batch, block->feature + f, first, depth);
        }
        cpu_block_accumulate(block, first, depth);
    }
}

static void finish_token(struct cpu_token token, int64_t first, int features, const double *sums) {
    const struct epilogue *out = &token.gemm->out;
    double scale = (double)out->alpha * scale_at(&out->token_scales, token.batch, token.index, 0);
    for (int64_t f = first; f < first + features; f++) {
        char *y = matrix_at(&out->y, token.batch, token.index, f);
        float value =
            (float)(sums[f - first] * scale * scale_at(&out->feature_scales, token.batch, f, 0));
        if (out->bias.data)
            value += scalar_load(matrix_at(&out->bias, token.batch, 0, f), out->bias.dtype);
        if (out->beta != 0)
            value += out->beta * scalar_load(y, out->y.dtype);
        scalar_store(y, out->y.dtype, activate(value, out->activation));
    }
}

void cpu_block_finish(const struct cpu_block *block) {
    for (int t = 0; t < block->token_count; t++)
        finish_token(block->tokens[t], block->feature, block->features, block->sums[t]);
}
