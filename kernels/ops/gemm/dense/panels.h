/* Divides a dense product into panels of y. A part is one panel of one matrix. */
#pragma once

#include "kernels/ops/gemm/gemm.h"

BEGIN_C_LINKAGE

enum { DENSE_PANEL = 2048 }; /* tokens and features: about one wave of tiles on a large card */

/*
 * With fewer tokens a panel has more features. A product that needs split-K to fill the card is
 * then one panel, and so may use it.
 */
int64_t dense_panel_features(const struct gemm *gemm);

/* Split-K kernels of cuBLAS 12 and 13 can leave out a last K tile that is not whole. */
static inline bool dense_may_split(const struct gemm *gemm) {
    enum { DEEPEST_TILE = 256 };
    return gemm->depth % DEEPEST_TILE == 0;
}

int64_t dense_parts(const struct gemm *gemm);
struct cost dense_cost(const struct gemm *gemm);

/* A box of y. */
struct dense_box {
    int64_t batch, token, feature;
    int64_t batches, tokens, features;
};

/* Takes the largest box that it can off the front of `parts`, which must not be empty. */
struct dense_box dense_next_box(const struct gemm *gemm, struct range *parts);

END_C_LINKAGE
