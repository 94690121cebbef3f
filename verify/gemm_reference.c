/* What a GEMM should give, an element at a time in FP64, from the operands as they were given. */
#include "verify/gemm_reference.h"

#include "verify/gemm_formats.h"
#include "verify/gemm_rows.h"
#include "verify/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* FP32 arithmetic may lose this share of the terms' total size: 16 times its precision. */
static const double ARITHMETIC_ERROR = 0x1p-19;

/* Likewise: tensor cores keep 14 bits of a sum of E4M3 products, for cuBLASLt as for bsk. */
static const double E4M3_ERROR = 0x1p-9;

double gemm_arithmetic_error(const struct gemm_problem *problem) {
    bool narrow = problem->x.host.dtype == BSK_E4M3 && problem->x.target.memory != BSK_MEMORY_HOST;
    return narrow ? E4M3_ERROR : ARITHMETIC_ERROR;
}

struct sum {
    double value;
    double size; /* of the terms, whatever their signs */
};

static void add(struct sum *sum, double term) {
    sum->value += term;
    sum->size += fabs(term);
}

struct place {
    int64_t batch, token, feature;
};

/* Most of the tests' time goes in two loops, and sanitizers would make it five times as much. */
#define HOT __attribute__((no_sanitize("address", "undefined")))

/* Adds the products of `count` elements of a row of x and of a row of w, starting at these. */
HOT static void add_products(struct sum *sum, const struct gemm_problem *problem, const uint16_t *x,
                             const uint16_t *w, int64_t count) {
    const float *value = number_table(problem->shape.in);
    int64_t x_stride = problem->x.host.stride[problem->x.host.rank - 1];
    int64_t w_stride = problem->w.host.stride[problem->w.host.rank - 1];
    struct sum total = *sum;
    for (int64_t k = 0; k < count; k++) {
        double term = (double)value[x[k * x_stride]] * value[w[k * w_stride]];
        total = (struct sum){total.value + term, total.size + fabs(term)};
    }
    *sum = total;
}

enum { LANES = 8 };

/* `count` is a multiple of the lanes. */
HOT static struct sum dot(const double *x, const double *w, int64_t count) {
    double values[LANES] = {0};
    double sizes[LANES] = {0};
    struct sum sum = {0};
    for (int64_t k = 0; k < count; k += LANES) {
#pragma GCC unroll 8
        for (int i = 0; i < LANES; i++) {
            values[i] += x[k + i] * w[k + i];
            sizes[i] += fabs(x[k + i] * w[k + i]);
        }
    }
    for (int i = 0; i < LANES; i++)
        sum = (struct sum){sum.value + values[i], sum.size + sizes[i]};
    return sum;
}

static struct sum block_sparse_sum(const struct gemm_problem *problem, struct place at) {
    const struct gemm_case *shape = &problem->shape;
    int64_t row = (shape->one_w ? 0 : at.batch) * ceil_div(shape->features, shape->block_rows) +
                  at.feature / shape->block_rows;
    struct block_range blocks = gemm_problem_blocks(problem, row);
    struct sum sum = {0};
    for (int64_t block = blocks.first; block < blocks.end; block++) {
        int64_t left = gemm_problem_column(problem, block) * shape->block_cols;
        add_products(&sum, problem, guarded_at(&problem->x, 0, at.batch, at.token, left),
                     guarded_at(&problem->w, 0, block, at.feature % shape->block_rows, 0),
                     min64(shape->block_cols, shape->depth - left));
    }
    return sum;
}

static struct sum dense_sum(const struct gemm_problem *problem, struct place at) {
    struct sum sum = {0};
    add_products(&sum, problem, guarded_at(&problem->x, 0, at.batch, at.token, 0),
                 guarded_at(&problem->w, 0, at.batch, at.feature, 0), problem->shape.depth);
    return sum;
}

static double activate(double x, bsk_activation activation) {
    switch (activation) {
    case BSK_RELU: return fmax(x, 0);
    case BSK_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * pow(x, 3))));
    case BSK_SILU: return x / (1 + exp(-x));
    default: return x;
    }
}

static bool check_element(const struct gemm_problem *problem, const struct guarded_tensor *y,
                          struct place at, struct sum sum, struct error *error) {
    const bsk_gemm *job = &problem->job;
    sum = (struct sum){job->alpha * sum.value, fabsf(job->alpha) * sum.size};
    if (problem->shape.bias)
        add(&sum, guarded_get(&problem->bias, 0, 0, at.batch, at.feature));
    if (job->beta != 0)
        add(&sum, job->beta * guarded_get(&problem->y, 0, at.batch, at.token, at.feature));

    double want = activate(sum.value, job->activation);
    double got = guarded_get(y, 0, at.batch, at.token, at.feature);
    double arithmetic = gemm_arithmetic_error(problem) * sum.size;
    double allowed = arithmetic + number_rounding(y->host.dtype, fabs(want) + arithmetic);
    return fabs(got - want) <= allowed ||
           fail(error, BSK_SYSTEM,
                "y[%" PRId64 "][%" PRId64 "][%" PRId64 "] is %.9g, but should be %.9g within %.3g",
                at.batch, at.token, at.feature, got, want, allowed);
}

static bool check_elements(const struct gemm_problem *problem, const struct guarded_tensor *y,
                           int64_t sample_stride, struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    struct random random = {0};
    for (int64_t batch = 0; batch < max64(shape->batch, 1); batch++) {
        for (int64_t token = 0; token < shape->tokens; token += sample_stride) {
            for (int64_t feature = 0; feature < shape->features; feature += sample_stride) {
                struct place at = {batch, token, feature};
                at.token += random_below(&random, min64(sample_stride, shape->tokens - token));
                at.feature +=
                    random_below(&random, min64(sample_stride, shape->features - feature));
                struct sum sum = shape->weight == WEIGHT_BSR ? block_sparse_sum(problem, at)
                                                             : dense_sum(problem, at);
                if (!check_element(problem, y, at, sum, error))
                    return false;
            }
        }
    }
    return true;
}

/* The same for the other formats. Their rows are slow to work out, so the places form a grid. */
static bool check_grid(const struct gemm_problem *problem, const struct guarded_tensor *y,
                       int64_t sample_stride, struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    int64_t depth = round_up(shape->depth, LANES);
    int64_t count = ceil_div(shape->tokens, sample_stride);
    struct random random = {0};
    int64_t *tokens = calloc((size_t)count + 1, sizeof *tokens);
    double *rows = calloc((size_t)((count + 1) * depth + 1), sizeof *rows); /* x's, then w's */
    bool ok = (tokens && rows) || fail_no_memory(error);
    for (struct place at = {0}; ok && at.batch < max64(shape->batch, 1); at.batch++) {
        double *w = rows + count * depth;
        for (int64_t i = 0; i < count; i++) {
            tokens[i] =
                i * sample_stride +
                random_below(&random, min64(sample_stride, shape->tokens - i * sample_stride));
            token_row(problem, at.batch, tokens[i], rows + i * depth);
        }
        for (int64_t feature = 0; ok && feature < shape->features; feature += sample_stride) {
            at.feature =
                feature + random_below(&random, min64(sample_stride, shape->features - feature));
            weight_row(problem, at.batch % weight_matrices(shape), at.feature, w);
            for (int64_t i = 0; ok && i < count; i++) {
                at.token = tokens[i];
                ok = check_element(problem, y, at, dot(rows + i * depth, w, depth), error);
            }
        }
    }
    free(tokens);
    free(rows);
    return ok;
}

bool gemm_problem_check(const struct gemm_problem *problem, int64_t sample_stride,
                        struct error *error) {
    struct guarded_tensor y;
    bool plain = gemm_case_is_plain(&problem->shape);
    bool ok = guarded_download(&problem->y, "y", &y, error) &&
              (plain ? check_elements : check_grid)(problem, &y, sample_stride, error) &&
              guarded_upload(&problem->y, error);
    guarded_destroy(&y);
    return ok;
}
