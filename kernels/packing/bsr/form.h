/* Chooses the form in which a pattern is multiplied fastest. */
#pragma once

#include "kernels/packing/bsr/band.h"

/* What a tiling makes of the whole pattern. */
struct form_estimate {
    struct tiling tiling;
    int64_t k_tiles, cells;
    double ns; /* that one multiprocessor would take for 256 tokens */
};

struct form_choice {
    struct form_estimate best;
    bool paired_groups;
    int64_t given;
};

struct form_choice form_choose(struct band *band);
