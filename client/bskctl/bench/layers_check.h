/* Checks a sample of what a sequence has written: a few tokens of each y that it leaves. */
#pragma once

#include "client/bskctl/bench/layers_sequence.h"

/* What to do with each sampled token. */
enum sample_action {
    SAMPLE_POISON,  /* before a run */
    SAMPLE_WRITTEN, /* every feature has been written */
    SAMPLE_RIGHT,   /* that, and some match the FP64 reference. It poisons them again */
};

bool sequence_sample(const struct sequence *sequence, int64_t tokens, enum sample_action action,
                     struct error *error);

/* The first product whose y no later one overwrites. */
static inline size_t first_kept_product(const struct sequence *sequence) {
    return sequence->own_outputs ? 0 : sequence->count - 1;
}
