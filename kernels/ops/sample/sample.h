/*
 * Draws each token's next id from its logits, by the Gumbel-max method: the id whose logit is the
 * greatest once noise is added. Each id's noise is a hash, so the ids may be visited in any order.
 */
#pragma once

#include "kernels/common/status.h"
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

HOST_DEVICE uint64_t sample_bits(uint64_t stream, int32_t id) {
    return sample_mix(stream + (uint64_t)id);
}

/* A standard Gumbel variate. Its long tail comes from the small numbers, which a float resolves. */
HOST_DEVICE float sample_noise(uint64_t stream, int32_t id) {
    float uniform = ((float)(sample_bits(stream, id) >> 1) + 1) * 0x1p-63F;
    return -logf(-log1pf(-fminf(uniform, 1 - 0x1p-24F)));
}

HOST_DEVICE uint32_t *sample_counter(const struct sample *sample, int32_t token) {
    return (uint32_t *)matrix_at(&sample->counters, 0, 0, token);
}

HOST_DEVICE uint32_t sample_count(const struct sample *sample, int32_t token) {
    return sample->counters.data ? *sample_counter(sample, token) : 0;
}

/* Stores a token's id and its next count, unless its greatest logit is not finite. */
HOST_DEVICE void sample_finish(const struct sample *sample, int32_t token, int32_t id,
                               float greatest, uint32_t count, struct kernel_status *status) {
    if (!isfinite(greatest)) {
        fault_report(status, FAULT_LOGITS, token, id, 0);
        return;
    }
    index_store(matrix_at(&sample->rows.y, 0, 0, token), sample->rows.y.dtype, id);
    if (sample->counters.data)
        *sample_counter(sample, token) = count + 1;
}

BEGIN_C_LINKAGE

void sample_cpu(const struct launch *launch, struct kernel_status *statuses);

extern const struct kernel_set sample_kernels;
bool sample_launch(const struct gpu_context *context, const struct launch *launch,
                   struct kernel_status *statuses, struct error *error);

END_C_LINKAGE
