/*
 * Draws each token's next id from its logits, by the Gumbel-max method: the id whose logit is the
 * greatest once noise is added. Each id's noise is a hash, so the ids may be visited in any order.
 */
#pragma once

#include "kernels/ops/rowwise.h"

struct sample {
    struct rowwise rows;    /* x is the logits, and y a row of the ids */
    struct matrix counters; /* a row, or no data */
    float temperature, top_p;
    int32_t top_k; /* at most the width */
    uint32_t seed;
};

/* The finaliser of SplitMix64. */
HOST_DEVICE uint64_t sample_mix(uint64_t bits) {
    bits += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

/* What fixes one token's noise. */
HOST_DEVICE uint64_t sample_stream(uint32_t seed, int32_t token, uint32_t counter) {
    return sample_mix(sample_mix((uint64_t)seed << 32 | counter) + (uint64_t)token);
}

/* A standard Gumbel variate. Its long tail comes from the small numbers, which a float resolves. */
HOST_DEVICE float sample_noise(uint64_t stream, int32_t id) {
    float uniform = ((float)(sample_mix(stream + (uint64_t)id) >> 1) + 1) * 0x1p-63F;
    return -logf(-log1pf(-fminf(uniform, 1 - 0x1p-24F)));
}

BEGIN_C_LINKAGE

void sample_cpu(const struct launch *launch, struct kernel_status *statuses);

END_C_LINKAGE
