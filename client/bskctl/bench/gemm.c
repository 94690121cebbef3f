/* The bsr and dense suites. */
#include "client/bskctl/bench/peers.h"
#include "client/bskctl/daemon.h"
#include "client/bskctl/tune/choices.h"

#include <inttypes.h>
#include <math.h>

enum { FEW_TOKENS = 128 };

static const double CHECKED_ELEMENTS = 4096;

static bool check(const struct gemm_problem *problem, const char *who, struct error *error) {
    double elements = (double)problem->shape.tokens * (double)problem->shape.features;
    return gemm_problem_check(problem, (int64_t)ceil(sqrt(elements / CHECKED_ELEMENTS)), error) ||
           fail_within(error, "%s gave a wrong result", who);
}

static double dense_flops(const struct gemm_case *shape) {
    return 2 * (double)shape->tokens * (double)shape->features * (double)shape->depth;
}

static json_t *describe(const struct gemm_problem *problem) {
    const struct gemm_case *shape = &problem->shape;
    json_t *row =
        json_pack("{so ss ss}", "shape",
                  json_sprintf("%" PRId64 "x%" PRId64 "x%" PRId64, shape->tokens, shape->features,
                               shape->depth),
                  "dtype", dtype_name(shape->in), "layout", shape->x.transposed ? "A*B" : "X*Wt");
    if (shape->weight == WEIGHT_BSR)
        json_object_update_new(
            row,
            json_pack("{so sf ss}", "block",
                      json_sprintf("%" PRId64 "x%" PRId64, shape->block_rows, shape->block_cols),
                      "density", gemm_problem_flops(problem) / dense_flops(shape), "rows",
                      shape->rows == ROWS_EVEN ? "even" : "power-law"));
    return row;
}

static json_t *timing_json(struct timing timing, double flops) {
    return json_pack("{sf sf sf}", "kernel_us", timing.us, "spread", timing.spread, "tflops",
                     flops / timing.us / 1e6);
}

static bool add_cublas(const struct bench *bench, const struct gemm_problem *problem,
                       const char *key, json_t *row, struct timing *timing, struct error *error) {
    if (!bench->peers->dense(bench, problem, timing, error) || !check(problem, "cuBLAS", error))
        return false;
    json_object_set_new(row, key, timing_json(*timing, dense_flops(&problem->shape)));
    return true;
}

/*
 * The speed-up is over cuBLAS on the same data. Zeros cost a card less power, so that run's rate is
 * more than real work can reach, and a sparse rate is set against cuBLAS's on a full random weight.
 */
static bool compare_with_cublas(const struct bench *bench, const struct gemm_problem *problem,
                                double our_us, json_t *row, struct error *error) {
    struct timing same_data;
    if (!add_cublas(bench, problem, "cublas", row, &same_data, error))
        return false;
    struct timing full = same_data;
    if (problem->shape.weight == WEIGHT_BSR && problem->shape.tokens > FEW_TOKENS) {
        struct gemm_case shape = problem->shape;
        struct gemm_problem dense;
        shape.weight = WEIGHT_IN_BUFFER;
        bool ok = gemm_problem_create(bench->venue, &shape, 0, &dense, error) &&
                  add_cublas(bench, &dense, "cublas_full", row, &full, error);
        gemm_problem_destroy(&dense);
        if (!ok)
            return false;
    }
    double stored = gemm_problem_flops(problem) / dense_flops(&problem->shape);
    json_object_set_new(row, "speedup_over_cublas", json_real(same_data.us / our_us));
    if (problem->shape.tokens > FEW_TOKENS)
        json_object_set_new(row, "rate_over_cublas", json_real(stored * full.us / our_us));
    return true;
}

/* Reports the faster of its two formats, or neither if it takes neither. */
static bool add_cusparse(const struct bench *bench, const struct gemm_problem *problem, json_t *row,
                         struct error *error) {
    double best_us = INFINITY;
    for (int ell = 0; ell < 2; ell++) {
        struct timing timing;
        if (!(ell ? bench->peers->blocked_ell : bench->peers->bsr)(bench, problem, &timing,
                                                                   error)) {
            if (error->code == BSK_UNSUPPORTED)
                continue;
            return false;
        }
        if (!check(problem, "cuSPARSE", error))
            return false;
        if (timing.us < best_us) {
            json_t *result = timing_json(timing, gemm_problem_flops(problem));
            json_object_set_new(result, "format", json_string(ell ? "blocked-ell" : "bsr"));
            json_object_set_new(row, "cusparse", result);
            best_us = timing.us;
        }
    }
    return true;
}

static bool add_packing(const struct gemm_problem *problem, json_t *row, struct error *error) {
    json_t *weight;
    if (!daemon_weight(problem->x.venue.client, problem->job.weight, &weight, error))
        return false;
    json_object_update_new(row, json_pack("{sO sO sf}", "form", json_object_get(weight, "form"),
                                          "weight_bytes", json_object_get(weight, "bytes"),
                                          "pack_ms", problem->pack_seconds * 1e3));
    json_decref(weight);
    return true;
}

/* With few tokens, what counts is how fast the stored blocks are read. */
static bool add_bandwidth(const struct bench *bench, const struct gemm_problem *problem, double us,
                          json_t *row, struct error *error) {
    double gbps = gemm_problem_flops(problem) / (double)problem->shape.tokens / us / 1e3;
    double copy_gbps;
    json_object_set_new(row, "gbps", json_real(gbps));
    if (!bench->peers)
        return true;
    if (!bench->peers->copy_gbps(bench, &copy_gbps, error))
        return false;
    json_object_update_new(
        row, json_pack("{sf sf}", "copy_gbps", copy_gbps, "bandwidth_over_copy", gbps / copy_gbps));
    return true;
}

static bool measure(const struct bench *bench, const struct gemm_problem *problem,
                    const char *candidate, json_t *rows, struct error *error) {
    const bsk_job *job = &problem->job.job;
    struct timing kernel;
    struct timing client;
    if (!time_as_client(bench, job, (size_t)bench->settings.repeats, 0, &client, error) ||
        !check(problem, "bsk", error) || !time_in_daemon(bench, job, &kernel, error) ||
        !check(problem, "bsk", error))
        return false;
    json_t *row = describe(problem);
    json_array_append_new(rows, row);
    json_object_update_new(row, timing_json(kernel, gemm_problem_flops(problem)));
    json_object_update_new(row, json_pack("{sf ss}", "client_us", client.us, "kernel",
                                          candidate ? candidate : "default"));
    if (!add_packing(problem, row, error) ||
        (problem->shape.tokens <= FEW_TOKENS &&
         !add_bandwidth(bench, problem, kernel.us, row, error)))
        return false;
    return !bench->peers ||
           (compare_with_cublas(bench, problem, kernel.us, row, error) &&
            (problem->shape.weight != WEIGHT_BSR || add_cusparse(bench, problem, row, error)));
}

/* What distinguishes one of a suite's usual cases from 8192³ in F16, with 22% of 128x128 blocks. */
struct variant {
    bool transposed;
    bsk_dtype dtype;
    int64_t tokens, features, block_rows, block_cols;
    double density;
    enum row_pattern rows;
    const char *kernel; /* the case is left out where the daemon has none such */
};

static struct gemm_case case_of(const struct bench *bench, enum weight_kind weight,
                                struct variant variant) {
    const struct settings *settings = &bench->settings;
    int64_t shrink = bench->small ? 32 : 1;
    int64_t block_shrink = bench->small ? 8 : 1;
    bsk_dtype dtype = settings->dtype ? settings->dtype : variant.dtype ? variant.dtype : BSK_F16;
    return (struct gemm_case){
        .weight = weight,
        .tokens = given_or(settings->shape[0], given_or(variant.tokens, 8192 / shrink)),
        .features = given_or(settings->shape[1], given_or(variant.features, 8192) / shrink),
        .depth = given_or(settings->shape[2], 8192 / shrink),
        .block_rows =
            given_or(settings->block[0], given_or(variant.block_rows, 128) / block_shrink),
        .block_cols =
            given_or(settings->block[1], given_or(variant.block_cols, 128) / block_shrink),
        .density = settings->density >= 0 ? settings->density
                   : variant.density > 0  ? variant.density
                                          : 0.22,
        .rows = settings->power_law ? ROWS_POWER_LAW : variant.rows,
        .in = dtype,
        .out = dtype,
        .x.transposed = variant.transposed,
        .y.transposed = variant.transposed,
    };
}

static bool run_variant(const struct bench *bench, enum weight_kind weight, struct variant variant,
                        json_t *rows, struct error *error) {
    const char *kernel = variant.kernel ? variant.kernel : bench->options->value[OPTION_KERNEL];
    struct gemm_case shape = case_of(bench, weight, variant);
    struct gemm_problem problem;
    bool ok = gemm_problem_create(bench->venue, &shape, json_array_size(rows) + 1, &problem, error);
    if (ok && kernel && !choices_force(bench->venue.client, problem.job.weight, kernel, error))
        ok = variant.kernel && error->code == BSK_NOT_FOUND;
    else
        ok = ok && measure(bench, &problem, kernel, rows, error);
    gemm_problem_destroy(&problem);
    return ok;
}

/* The first two variants are the two layouts, and all that a custom case runs. */
static bool run_variants(const struct bench *bench, enum weight_kind weight,
                         const struct variant *variants, size_t count, json_t *rows,
                         struct error *error) {
    bool custom = is_custom(bench, weight == WEIGHT_BSR ? &bsr_suite : &dense_suite);
    bool ok = true;
    for (size_t i = 0; ok && i < (custom ? 2 : count); i++)
        ok = run_variant(bench, weight, variants[i], rows, error);
    return ok;
}

#define BLOCKS(rows, cols) .block_rows = (rows), .block_cols = (cols)
#define DECODING(count) .tokens = (count), .features = 28672, .dtype = BSK_BF16

static bool run_bsr(struct bench *bench, json_t *rows, struct error *error) {
    static const struct variant variants[] = {
        {.transposed = false},
        {.transposed = true},
        {.dtype = BSK_BF16},
        {.density = 0.125},
        {.rows = ROWS_POWER_LAW},
        {BLOCKS(512, 112)},
        {BLOCKS(256, 32)},
        {BLOCKS(64, 64)},
        {BLOCKS(32, 32)},
        {BLOCKS(16, 16)},
        {DECODING(1)},
        {DECODING(32)},
        {DECODING(1), BLOCKS(64, 64)},
        {DECODING(32), BLOCKS(64, 64)},
        {DECODING(1), BLOCKS(32, 32)},
        {DECODING(32), BLOCKS(32, 32)},
    };
    return run_variants(bench, WEIGHT_BSR, variants, COUNT_OF(variants), rows, error);
}

static bool run_dense(struct bench *bench, json_t *rows, struct error *error) {
    static const struct variant variants[] = {
        {.transposed = false}, {.transposed = true}, {.kernel = "cluster-2x1"}, {DECODING(16)}};
    return run_variants(bench, WEIGHT_DENSE, variants, COUNT_OF(variants), rows, error);
}

// clang-format off
#define CASE_COLUMNS                                                                               \
    {"SHAPE", "shape", CELL_TEXT},                                                                 \
    {"TYPE", "dtype", CELL_TEXT},                                                                  \
    {"LAYOUT", "layout", CELL_TEXT}
#define RESULT_COLUMNS                                                                             \
    {"KERNEL us", "kernel_us", CELL_TENTHS},                                                       \
    {"SPREAD", "spread", CELL_PERCENT},                                                            \
    {"CLIENT us", "client_us", CELL_TENTHS},                                                       \
    {"TFLOP/s", "tflops", CELL_HUNDREDTHS},                                                        \
    {"OF COPY", "bandwidth_over_copy", CELL_HUNDREDTHS}
// clang-format on

static const struct column bsr_columns[] = {
    CASE_COLUMNS,
    {"BLOCK", "block", CELL_TEXT},
    {"STORED", "density", CELL_PERCENT},
    {"ROWS", "rows", CELL_TEXT},
    {"FORM", "form", CELL_TEXT},
    RESULT_COLUMNS,
    {"DENSE cuBLAS", "cublas_full.tflops", CELL_TENTHS},
    {"RATIO", "rate_over_cublas", CELL_HUNDREDTHS},
    {"SPEEDUP", "speedup_over_cublas", CELL_HUNDREDTHS},
    {"cuSPARSE", "cusparse.tflops", CELL_TENTHS},
    {0},
};
static const struct column dense_columns[] = {
    CASE_COLUMNS,
    {"KERNEL", "kernel", CELL_TEXT},
    RESULT_COLUMNS,
    {"cuBLAS", "cublas.tflops", CELL_TENTHS},
    {"SPEEDUP", "speedup_over_cublas", CELL_HUNDREDTHS},
    {0},
};

const struct suite bsr_suite = {"bsr",
                                OPTION(SHAPE) | OPTION(DTYPE) | OPTION(BLOCK) | OPTION(DENSITY) |
                                    OPTION(POWER_LAW) | OPTION(KERNEL) | OPTION(SWEEP),
                                bsr_columns, run_bsr};
const struct suite dense_suite = {"dense", OPTION(SHAPE) | OPTION(DTYPE) | OPTION(KERNEL),
                                  dense_columns, run_dense};
