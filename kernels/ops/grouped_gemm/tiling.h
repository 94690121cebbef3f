/* Chooses the GEMM kernel and the tile for grouped products, without knowing the choices. */
#pragma once

#include "kernels/ops/gemm/gemm.h"

struct tiling_problem {
    struct card card;
    const struct packed_weight *first, *second; /* which share a list of tiles. They may be one */
    int32_t tokens, choices;
    int32_t experts; /* that may be chosen */
    bool few_tokens; /* in the whole job, so the weights alone must fix a sum's order */
    bsk_dtype sums;
};

struct tiling {
    struct card card;
    int32_t tile_tokens;
    bool persistent;
    bool splits; /* a cluster may divide a long group's K tiles */
};

BEGIN_C_LINKAGE

struct tiling tiling_choose(const struct tiling_problem *problem);

/* Sets a product's variant, tile and splits. */
void tiling_apply(const struct tiling *tiling, struct gemm *gemm);

END_C_LINKAGE
