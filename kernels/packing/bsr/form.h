/* Chooses the form in which a pattern is multiplied fastest. */
#pragma once

#include "kernels/packing/bsr/band.h"

/* What a shaping makes of the whole pattern. */
struct census {
    struct shaping shaping;
    int64_t steps, cells;
    double ns; /* that one multiprocessor would take for 256 tokens */
};

struct survey {
    struct census best;
    bool twins;
    int64_t given;
};

struct survey form_survey(struct band *band);
