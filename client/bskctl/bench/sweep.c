/* `bench bsr --sweep`: every density, block and batch size on Llama 3's layers, against dense
 * cuBLAS. */
#include "client/bskctl/bench/peers.h"
#include "client/bskctl/bench/report.h"
#include "client/bskctl/bench/suites.h"
#include "client/bskctl/daemon.h"

#include <inttypes.h>

#define TOKEN_COUNTS(X) X(1) X(16) X(64) X(128) X(256) X(512) X(1024) X(2048) X(8192)
#define LIST(count) count,

enum { SWEEP_REPEATS = 7, MOST_TOKENS = 8192, SMALL = 32, SAMPLES = 3, CHECKED_FEATURES = 32 };

/* Features and depth: the attention's output, up and down, for 8B and then 70B. */
static const int64_t layers[][2] = {{4096, 4096}, {14336, 4096}, {4096, 14336},
                                    {8192, 8192}, {28672, 8192}, {8192, 28672}};
static const int64_t token_counts[] = {TOKEN_COUNTS(LIST)};
static const int64_t blocks[] = {16, 32, 64, 128};
static const double densities[] = {0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1};

struct layer {
    const struct bench *bench;
    struct gemm_problem dense;
    double cublas_us[COUNT_OF(token_counts)];
};

/* The first token, the last or the one between. */
static struct gemm_problem sampled_token(const struct gemm_problem *problem, int sample) {
    return gemm_problem_tokens(problem, sample * (problem->shape.tokens - 1) / (SAMPLES - 1), 1);
}

/* A few sampled tokens are poisoned before, and checked after. */
static bool time_tokens(const struct bench *bench, const struct gemm_problem *whole, int64_t tokens,
                        double *us, struct error *error) {
    struct gemm_problem problem = gemm_problem_tokens(whole, 0, tokens);
    struct timing timing = {0};
    int samples = (int)min64(SAMPLES, tokens);
    bool ok = true;
    for (int i = 0; ok && i < samples; i++) {
        struct gemm_problem sample = sampled_token(&problem, i);
        ok = guarded_upload(&sample.y, error);
    }
    ok = ok && (problem.shape.weight == WEIGHT_BSR
                    ? time_in_daemon(bench, &problem.job.job, &timing, error)
                    : bench->peers->dense(bench, &problem, &timing, error));
    for (int i = 0; ok && i < samples; i++) {
        struct gemm_problem sample = sampled_token(&problem, i);
        ok = gemm_problem_check(&sample, ceil_div(sample.shape.features, CHECKED_FEATURES), error);
    }
    *us = timing.us;
    return ok;
}

static bool measure_weight(const struct layer *layer, const struct gemm_problem *sparse,
                           json_t *rows, struct error *error) {
    const struct gemm_case *shape = &sparse->shape;
    json_t *weight;
    if (!daemon_weight(layer->bench->target.client, sparse->job.weight, &weight, error))
        return false;
    json_t *row = json_pack("{so sI sf sO}", "shape",
                            json_sprintf("%" PRId64 "x%" PRId64, shape->features, shape->depth),
                            "block", (json_int_t)shape->block_rows, "density", shape->density,
                            "form", json_object_get(weight, "form"));
    json_decref(weight);
    json_array_append_new(rows, row);
    for (size_t i = 0; i < COUNT_OF(token_counts) && token_counts[i] <= shape->tokens; i++) {
        double us;
        if (!time_tokens(layer->bench, sparse, token_counts[i], &us, error))
            return false;
        json_t *point = report_add_point(row, token_counts[i]);
        json_object_set_new(point, "kernel_us", json_real(us));
        if (layer->bench->peers)
            json_object_update_new(point, json_pack("{sf sf}", "cublas_us", layer->cublas_us[i],
                                                    "time_over_cublas", us / layer->cublas_us[i]));
    }
    report_keep(rows);
    return true;
}

static size_t layer_count(const struct bench *bench) {
    return bench->settings.shape[0] || bench->small ? 1 : COUNT_OF(layers);
}

static size_t block_count(const struct bench *bench) {
    return bench->settings.block[0] ? 1 : COUNT_OF(blocks);
}

static size_t density_count(const struct bench *bench) {
    return bench->settings.density < 0 ? COUNT_OF(densities) : 1;
}

static void show_progress(const struct bench *bench, const json_t *rows) {
    report_progress(json_array_size(rows),
                    layer_count(bench) * block_count(bench) * density_count(bench));
}

static bool sweep_weights(const struct layer *layer, json_t *rows, struct error *error) {
    const struct settings *settings = &layer->bench->settings;
    const struct gemm_case *shape = &layer->dense.shape;
    bool ok = true;
    for (size_t b = 0; ok && b < block_count(layer->bench); b++) {
        int64_t block = given_or(settings->block[0], blocks[b]);
        if (shape->features % block || shape->depth % block ||
            settings->block[0] != settings->block[1])
            return fail(error, WRONG_USAGE, "a sweep's blocks are square, and divide the weight");
        for (size_t d = 0; ok && d < density_count(layer->bench); d++) {
            struct gemm_problem sparse;
            show_progress(layer->bench, rows);
            ok = gemm_problem_thin(&layer->dense, block,
                                   settings->density < 0 ? densities[d] : settings->density,
                                   json_array_size(rows), &sparse, error) &&
                 measure_weight(layer, &sparse, rows, error);
            gemm_problem_destroy(&sparse);
        }
    }
    return ok;
}

static bool sweep_layer(const struct bench *bench, const int64_t size[2], json_t *rows,
                        struct error *error) {
    const struct settings *settings = &bench->settings;
    int64_t shrink = bench->small ? SMALL : 1;
    bsk_dtype dtype = settings->dtype ? settings->dtype : BSK_BF16;
    const struct gemm_case shape = {WEIGHT_IN_BUFFER,
                                    given_or(settings->shape[0], MOST_TOKENS / shrink),
                                    given_or(settings->shape[1], size[0] / shrink),
                                    given_or(settings->shape[2], size[1] / shrink),
                                    .in = dtype,
                                    .out = dtype};
    struct layer layer = {bench};
    show_progress(bench, rows);
    bool ok = gemm_problem_create(bench->target, &shape, 1, &layer.dense, error);
    for (size_t i = 0;
         ok && bench->peers && i < COUNT_OF(token_counts) && token_counts[i] <= shape.tokens; i++)
        ok = time_tokens(bench, &layer.dense, token_counts[i], &layer.cublas_us[i], error);
    ok = ok && sweep_weights(&layer, rows, error);
    gemm_problem_destroy(&layer.dense);
    return ok;
}

/* It has some 1,700 points, so each gets fewer launches and a shorter rest. */
static bool run(struct bench *bench, json_t *rows, struct error *error) {
    struct bench quick = *bench;
    quick.rest_ns /= 100;
    if (!bench->options->value[OPTION_REPEATS])
        quick.settings.repeats = SWEEP_REPEATS;
    bool ok = true;
    for (size_t i = 0; ok && i < layer_count(bench); i++)
        ok = sweep_layer(&quick, layers[i], rows, error);
    return ok;
}

#define COLUMN(count) {#count, "tokens_" #count ".time_over_cublas", CELL_HUNDREDTHS},

static const struct column columns[] = {
    {"WEIGHT", "shape", CELL_TEXT},
    {"BLOCK", "block", CELL_COUNT},
    {"STORED", "density", CELL_PERCENT},
    {"FORM; THEN TIME OVER cuBLAS'S, BY TOKENS", "form", CELL_TEXT},
    TOKEN_COUNTS(COLUMN){0},
};

const struct suite sweep_suite = {"bsr", 0, columns, run};
