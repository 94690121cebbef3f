#include "kernels/common/cpu_block.h"

#include "kernels/dense/plan.h"

static void run_block(const struct gemm *gemm, int64_t batch, int64_t token, int64_t feature) {
    struct cpu_block block;
    cpu_block_start(&block, gemm, batch, token, feature);
    for (int64_t depth = 0; depth < gemm->depth; depth += block.depth) {
        cpu_block_load_dense(&block, depth);
        cpu_block_step(&block, depth);
    }
    cpu_block_finish(&block);
}

void dense_run_cpu(const struct gemm *gemm, struct range parts) {
    while (parts.begin < parts.end) {
        struct dense_box box = dense_next_box(gemm, &parts);
        for (int64_t b = 0; b < box.batches; b++)
            for (int64_t t = 0; t < box.tokens; t += CPU_BLOCK_TOKENS)
                for (int64_t f = 0; f < box.features; f += CPU_BLOCK_FEATURES)
                    run_block(gemm, box.batch + b, box.token + t, box.feature + f);
    }
}
