#include "verify/moe_reference.h"

#include "verify/gemm_rows.h"
#include "verify/number.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { SAMPLED_FEATURES = 256, MOST_THREADS = 32 };

/*
 * A bound on each element would be nearly as large as the element, after two long sums, so these
 * bound a token's norm. The job may round the gate, up, the activation, down's result and y to
 * BF16, which together cost about 2^-8. Those roundings also move some activations to the next
 * 8-bit code, which costs about 2^-6.
 */
static const double ALLOWED_ERROR = 0x1p-6;
static const double ALLOWED_8_BIT_ERROR = 0x1p-4;

/* Some rows of one expert's matrix, times each sampled token. Threads take rows in turn. */
struct product {
    const struct gemm_problem *weight;
    int64_t expert, row_count;
    const double *inputs; /* [depth, MOE_SAMPLED_TOKENS] */
    double *outputs;      /* [row_count, MOE_SAMPLED_TOKENS] */
    _Atomic int64_t next_row;
};

/* One at random from each of `count` equal ranges. With as many as there are rows, that is all. */
static int64_t sampled_row(const struct gemm_problem *weight, int64_t index, int64_t count) {
    int64_t first = index * weight->shape.features / count;
    int64_t end = (index + 1) * weight->shape.features / count;
    return first + random_below(&(struct random){(uint64_t)index}, end - first);
}

/* A thread that has no memory takes no rows. */
static void *multiply_rows(void *context) {
    struct product *product = context;
    const struct gemm_problem *weight = product->weight;
    double *row = calloc((size_t)weight->shape.depth, sizeof *row);
    for (int64_t i; row && (i = product->next_row++) < product->row_count;) {
        double sums[MOE_SAMPLED_TOKENS] = {0};
        weight_row(weight, product->expert, sampled_row(weight, i, product->row_count), row);
        for (int64_t col = 0; col < weight->shape.depth; col++)
            for (int token = 0; token < MOE_SAMPLED_TOKENS; token++)
                sums[token] += row[col] * product->inputs[col * MOE_SAMPLED_TOKENS + token];
        memcpy(product->outputs + i * MOE_SAMPLED_TOKENS, sums, sizeof sums);
    }
    free(row);
    return NULL;
}

static bool multiply(struct product *product, struct error *error) {
    pthread_t helpers[MOST_THREADS];
    int64_t wanted = min64(sysconf(_SC_NPROCESSORS_ONLN), MOST_THREADS) - 1;
    int64_t started = 0;
    while (started < wanted && !pthread_create(&helpers[started], NULL, multiply_rows, product))
        started++;
    multiply_rows(product);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
    return product->next_row >= product->row_count || fail_no_memory(error);
}

/* Makes `values` a token's input to a product. An 8-bit weight has them quantised first. */
static void set_input(const struct gemm_problem *weight, double *values, int64_t token,
                      double *inputs) {
    const struct gemm_case *shape = &weight->shape;
    int64_t group = shape->format.w_scales == BLOCK_SCALES ? SCALED_SIDE : shape->depth;
    for (int64_t left = 0; dtype_is_8_bit(x_dtype(shape)) && left < shape->depth; left += group)
        quantise_row(values + left, min64(group, shape->depth - left), x_dtype(shape));
    for (int64_t col = 0; col < shape->depth; col++)
        inputs[col * MOE_SAMPLED_TOKENS + token] = values[col];
}

static double swiglu(double gate, double up, bsk_dtype dtype) {
    struct float_format format = number_format(dtype);
    return number_decode(format, number_encode(format, gate / (1 + exp(-gate)) * up));
}

struct scratch {
    double *values;           /* of one token */
    double *inputs, *gate_up; /* of a product */
};

static bool run_expert(const struct moe_reference *reference, int64_t slot, struct scratch scratch,
                       struct error *error) {
    const struct moe_sample *sample = &reference->sample;
    int64_t inner = sample->down->shape.depth;
    struct product gate_up = {sample->gate_up, sample->experts[slot], 2 * inner, scratch.inputs,
                              scratch.gate_up};
    struct product down = {
        sample->down, sample->experts[slot], reference->feature_count, scratch.inputs,
        reference->outputs + slot * reference->feature_count * MOE_SAMPLED_TOKENS};
    for (int64_t token = 0; token < sample->token_count; token++) {
        for (int64_t col = 0; col < sample->gate_up->shape.depth; col++)
            scratch.values[col] = guarded_get(sample->x, 0, 0, sample->tokens[token], col);
        set_input(sample->gate_up, scratch.values, token, scratch.inputs);
    }
    if (!multiply(&gate_up, error))
        return false;
    for (int64_t token = 0; token < sample->token_count; token++) {
        for (int64_t col = 0; col < inner; col++)
            scratch.values[col] = swiglu(
                scratch.gate_up[col * MOE_SAMPLED_TOKENS + token],
                scratch.gate_up[(inner + col) * MOE_SAMPLED_TOKENS + token], sample->x->host.dtype);
        set_input(sample->down, scratch.values, token, scratch.inputs);
    }
    return multiply(&down, error);
}

static double *allocate(int64_t per_token) {
    return calloc((size_t)per_token * MOE_SAMPLED_TOKENS, sizeof(double));
}

bool moe_reference_create(const struct moe_sample *sample, struct moe_reference *reference,
                          struct error *error) {
    const struct gemm_case *down = &sample->down->shape;
    int64_t features = min64(SAMPLED_FEATURES, down->features);
    int64_t longest = max64(down->features, down->depth);
    struct scratch scratch = {calloc((size_t)longest, sizeof(double)), allocate(longest),
                              allocate(2 * down->depth)};
    *reference = (struct moe_reference){*sample, features, allocate(sample->k * features)};
    bool ok = (scratch.values && scratch.inputs && scratch.gate_up && reference->outputs) ||
              fail_no_memory(error);
    for (int64_t slot = 0; ok && slot < sample->k; slot++)
        ok = run_expert(reference, slot, scratch, error);
    free(scratch.values);
    free(scratch.inputs);
    free(scratch.gate_up);
    return ok;
}

void moe_reference_destroy(struct moe_reference *reference) {
    free(reference->outputs);
}

static double token_error(const struct moe_reference *reference,
                          const struct guarded_tensor *weights, const struct guarded_tensor *y,
                          int64_t index) {
    const struct moe_sample *sample = &reference->sample;
    int64_t token = sample->tokens[index];
    int64_t count = reference->feature_count;
    double difference = 0;
    double norm = 0;
    for (int64_t i = 0; i < count; i++) {
        double want = 0;
        for (int64_t slot = 0; slot < sample->k; slot++)
            want += guarded_get(weights, 0, 0, token, slot) *
                    reference->outputs[(slot * count + i) * MOE_SAMPLED_TOKENS + index];
        double got = guarded_get(y, 0, 0, token, sampled_row(sample->down, i, count));
        difference = hypot(difference, got - want);
        norm = hypot(norm, want);
    }
    return difference / norm;
}

bool moe_reference_check(const struct moe_reference *reference,
                         const struct guarded_tensor *weights, const struct guarded_tensor *y,
                         double *worst, struct error *error) {
    const struct moe_sample *sample = &reference->sample;
    bool quantises = dtype_is_8_bit(x_dtype(&sample->down->shape));
    double allowed = quantises ? ALLOWED_8_BIT_ERROR : ALLOWED_ERROR;
    struct guarded_tensor got;
    bool ok =
        guarded_download(y, "y", &got, error) &&
        (guarded_is_written(&got) || fail(error, BSK_SYSTEM, "some of y is unwritten, or NaN"));
    *worst = 0;
    for (int64_t i = 0; ok && i < sample->token_count && sample->tokens[i] < y->host.shape[0];
         i++) {
        double relative = token_error(reference, weights, &got, i);
        *worst = fmax(*worst, relative);
        ok = relative <= allowed ||
             fail(error, BSK_SYSTEM,
                  "token %" PRId64 " of y has a relative error of %.3g, but may have only %.3g",
                  sample->tokens[i], relative, allowed);
    }
    guarded_destroy(&got);
    return ok;
}
