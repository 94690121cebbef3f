/* Chooses the form in which a sparse matrix is multiplied fastest. */
#pragma once

#include "kernels/packing/sparse/k_tiles.h"

/* What a tiling makes of the whole matrix. */
struct form_estimate {
    struct tiling tiling;
    int64_t k_tiles, bytes;
    double ns;   /* that one multiprocessor would take for 256 tokens */
    double cost; /* that, and what it takes with few tokens and of memory */
};

struct form_choice {
    struct form_estimate best;
    int64_t given;
};

struct form_choice form_choose(struct band *band);
