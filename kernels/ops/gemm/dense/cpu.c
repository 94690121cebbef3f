#include "kernels/ops/gemm/dense/cpu.h"

#include "kernels/ops/gemm/cpu_block.h"
#include "kernels/ops/gemm/dense/panels.h"

static void run_panel(const struct gemm *gemm, int64_t batch, struct dense_box box) {
    struct cpu_block block;
    for (struct range tokens = {box.token, box.token + box.tokens}; tokens.begin < tokens.end;) {
        block.token_count = 0;
        cpu_block_add_tokens(&block, gemm, batch, &tokens);
        for (int64_t f = 0; f < box.features; f += CPU_BLOCK_FEATURES) {
            cpu_block_start(&block, box.feature + f);
            cpu_block_add_dense(&block);
            cpu_block_finish(&block);
        }
    }
}

void dense_run_cpu(const struct gemm *gemm, struct range parts) {
    while (parts.begin < parts.end) {
        struct dense_box box = dense_next_box(gemm, &parts);
        for (int64_t b = 0; b < box.batches; b++)
            run_panel(gemm, box.batch + b, box);
    }
}
