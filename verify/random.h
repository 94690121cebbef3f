/* Seeded random numbers, the same on every machine. */
#pragma once

#include <bsk/bsk.h>

struct random {
    uint64_t state; /* any seed */
};

uint64_t random_bits(struct random *random);

/* From 0 to just under `bound`, which must be positive. */
int64_t random_below(struct random *random, int64_t bound);
double random_normal(struct random *random);
void random_shuffle(struct random *random, int32_t *values, int64_t count);

/* Standard normal values, `stride` elements apart. Fast enough for gigabytes. */
void random_fill(struct random *random, void *data, bsk_dtype dtype, int64_t count, int64_t stride);
