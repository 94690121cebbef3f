#include "verify/step_reference.h"

#include <math.h>

void reference_rms_norm(const double *x, const double *gain, int64_t width, double epsilon,
                        double *y) {
    double squares = 0;
    for (int64_t i = 0; i < width; i++)
        squares += x[i] * x[i];
    for (int64_t i = 0; i < width; i++)
        y[i] = x[i] / sqrt(squares / (double)width + epsilon) * gain[i];
}

void reference_silu_gate(const double *x, int64_t width, double *y) {
    for (int64_t i = 0; i < width; i++)
        y[i] = x[i] / (1 + exp(-x[i])) * x[width + i];
}

void reference_rope(double *heads, int64_t count, int64_t channels, const double *cos_sin) {
    int64_t pairs = channels / 2;
    for (double *head = heads; head < heads + count * channels; head += channels) {
        for (int64_t i = 0; i < pairs; i++) {
            double first = head[i];
            head[i] = first * cos_sin[i] - head[pairs + i] * cos_sin[pairs + i];
            head[pairs + i] = head[pairs + i] * cos_sin[i] + first * cos_sin[pairs + i];
        }
    }
}

static double cached(const struct attention_problem *problem, bool is_value, int64_t token,
                     int64_t head, int64_t channel) {
    const struct guarded_tensor *cache = is_value ? &problem->v_cache : &problem->k_cache;
    const int64_t *shape = cache->host.shape;
    int64_t kv_head = head / (problem->heads / shape[2]);
    if (token == problem->length - 1)
        return (is_value ? problem->last_v : problem->last_k)[kv_head * shape[3] + channel];
    return guarded_get(cache, problem->page_table[token / shape[1]], token % shape[1], kv_head,
                       channel);
}

/* The logits must be small enough for exp(). */
void reference_attention(const struct attention_problem *problem, double *out) {
    int64_t channels = problem->k_cache.host.shape[3];
    for (int64_t head = 0; head < problem->heads; head++, out += channels) {
        double total = 0;
        memset(out, 0, (size_t)channels * sizeof *out);
        for (int64_t token = 0; token < problem->length; token++) {
            double logit = 0;
            for (int64_t i = 0; i < channels; i++)
                logit += problem->q[head * channels + i] * cached(problem, false, token, head, i);
            double weight = exp(problem->scale * logit);
            total += weight;
            for (int64_t i = 0; i < channels; i++)
                out[i] += weight * cached(problem, true, token, head, i);
        }
        for (int64_t i = 0; i < channels; i++)
            out[i] /= total;
    }
}
