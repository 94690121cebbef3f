#include "kernels/ops/gemm/dense/panels.h"

int64_t dense_panel_features(const struct gemm *gemm) {
    return DENSE_PANEL * min64(max64(DENSE_PANEL / max64(gemm->out.tokens, 1), 1), 4);
}

int64_t dense_parts(const struct gemm *gemm) {
    return gemm->batch * ceil_div(gemm->out.tokens, DENSE_PANEL) *
           ceil_div(gemm->out.features, dense_panel_features(gemm));
}

struct cost dense_cost(const struct gemm *gemm) {
    double weights = (double)gemm->out.features * gemm->depth;
    return (struct cost){
        2 * weights * gemm->batch * gemm->out.tokens,
        2 * weights * (gemm->w.batch_stride ? gemm->batch : 1) + gemm_token_bytes(gemm), 1};
}

struct dense_box dense_next_box(const struct gemm *gemm, struct range *parts) {
    int64_t width = dense_panel_features(gemm);
    int64_t across = ceil_div(gemm->out.features, width);
    int64_t down = ceil_div(gemm->out.tokens, DENSE_PANEL);
    int64_t col = parts->begin % across;
    int64_t row = parts->begin / across % down;
    int64_t batch = parts->begin / across / down;
    int64_t left = parts->end - parts->begin;

    int64_t cols = min64(across - col, left);
    int64_t rows = cols == across ? min64(down - row, left / across) : 1;
    int64_t batches = cols == across && rows == down ? left / (across * down) : 1;
    parts->begin += batches * rows * cols;
    return (struct dense_box){
        .batch = batch,
        .token = row * DENSE_PANEL,
        .feature = col * width,
        .batches = batches,
        .tokens = min64(rows * DENSE_PANEL, gemm->out.tokens - row * DENSE_PANEL),
        .features = min64(cols * width, gemm->out.features - col * width),
    };
}
