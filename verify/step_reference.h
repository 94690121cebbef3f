/* FP64 references for the jobs of a decoding step, for one token. Each works on arrays of doubles.
 */
#pragma once

#include "verify/guarded_tensor.h"

void reference_rms_norm(const double *x, const double *gain, int64_t width, double epsilon,
                        double *y);

/* x has the gate's columns, and then as many for up. */
void reference_silu_gate(const double *x, int64_t width, double *y);

/* In place, for some heads side by side. Channels i and i + channels / 2 are a pair. */
void reference_rope(double *heads, int64_t count, int64_t channels, const double *cos_sin);

/* One sequence. The host copies of its caches lack its last token. */
struct attention_problem {
    struct guarded_tensor k_cache, v_cache;
    const int32_t *page_table;
    int64_t length, heads;
    double scale;
    const double *q, *last_k, *last_v;
};

void reference_attention(const struct attention_problem *problem, double *out);
