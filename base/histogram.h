/* Counts of durations, in buckets a fourth of an octave wide. One thread adds, and any may read. */
#pragma once

#include "base/macros.h"

#include <stdatomic.h>

enum { HISTOGRAM_STEPS = 4, HISTOGRAM_FIRST_OCTAVE = 10, HISTOGRAM_BUCKETS = 24 * HISTOGRAM_STEPS };

struct histogram {
    _Atomic uint64_t counts[HISTOGRAM_BUCKETS], total_ns;
};

/* What a bucket's durations are under. The last has all longer ones too. */
static inline int64_t histogram_bound_ns(int bucket) {
    int64_t step =
        (INT64_C(1) << (HISTOGRAM_FIRST_OCTAVE + bucket / HISTOGRAM_STEPS)) / HISTOGRAM_STEPS;
    return step * (HISTOGRAM_STEPS + 1 + bucket % HISTOGRAM_STEPS);
}

static inline void histogram_add(struct histogram *histogram, int64_t ns) {
    int64_t counted = max64(ns, 1 << HISTOGRAM_FIRST_OCTAVE);
    int octave = 63 - __builtin_clzll((uint64_t)counted);
    int64_t bucket = (octave - HISTOGRAM_FIRST_OCTAVE - 1L) * HISTOGRAM_STEPS +
                     counted / ((INT64_C(1) << octave) / HISTOGRAM_STEPS);
    histogram->counts[min64(bucket, HISTOGRAM_BUCKETS - 1)]++;
    histogram->total_ns += (uint64_t)ns;
}
