/* The bsr and dense suites. */
#include "client/bskctl/bench/peers.h"

#include <inttypes.h>
#include <math.h>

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
    if (problem->shape.weight == WEIGHT_BSR) {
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
    json_object_update_new(row, json_pack("{sf sf}", "speedup_over_cublas", same_data.us / our_us,
                                          "rate_over_cublas", stored * full.us / our_us));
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

static bool measure(const struct bench *bench, const struct gemm_problem *problem, json_t *rows,
                    struct error *error) {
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
    json_object_set_new(row, "client_us", json_real(client.us));
    return !bench->peers ||
           (compare_with_cublas(bench, problem, kernel.us, row, error) &&
            (problem->shape.weight != WEIGHT_BSR || add_cusparse(bench, problem, row, error)));
}

/* What distinguishes one of a suite's usual cases. */
struct variant {
    bool transposed;
    bsk_dtype dtype;
    int64_t tokens; /* 0: as many as features */
    double density;
    enum row_pattern rows;
};

static struct gemm_case case_of(const struct bench *bench, enum weight_kind weight,
                                struct variant variant) {
    const struct settings *settings = &bench->settings;
    int64_t side = bench->small ? 256 : 8192;
    int64_t block = bench->small ? 16 : 128;
    bsk_dtype dtype = settings->dtype ? settings->dtype : variant.dtype;
    return (struct gemm_case){
        .weight = weight,
        .tokens = given_or(settings->shape[0], given_or(variant.tokens, side)),
        .features = given_or(settings->shape[1], side),
        .depth = given_or(settings->shape[2], side),
        .block_rows = given_or(settings->block[0], block),
        .block_cols = given_or(settings->block[1], block),
        .density = settings->density < 0 ? variant.density : settings->density,
        .rows = settings->power_law ? ROWS_POWER_LAW : variant.rows,
        .in = dtype,
        .out = dtype,
        .x.transposed = variant.transposed,
        .y.transposed = variant.transposed,
    };
}

/* The first two variants are the two layouts, and all that a custom case runs. */
static bool run_variants(struct bench *bench, enum weight_kind weight,
                         const struct variant *variants, size_t count, json_t *rows,
                         struct error *error) {
    bool custom = is_custom(bench, weight == WEIGHT_BSR ? &bsr_suite : &dense_suite);
    bool ok = true;
    for (size_t i = 0; ok && i < (custom ? 2 : count); i++) {
        struct gemm_case shape = case_of(bench, weight, variants[i]);
        struct gemm_problem problem;
        ok = gemm_problem_create(bench->venue, &shape, i + 1, &problem, error) &&
             measure(bench, &problem, rows, error);
        gemm_problem_destroy(&problem);
    }
    return ok;
}

static bool run_bsr(struct bench *bench, json_t *rows, struct error *error) {
    static const struct variant variants[] = {
        {false, BSK_F16, 0, 0.22, ROWS_EVEN},      {true, BSK_F16, 0, 0.22, ROWS_EVEN},
        {false, BSK_BF16, 0, 0.22, ROWS_EVEN},     {false, BSK_F16, 0, 0.125, ROWS_EVEN},
        {false, BSK_F16, 0, 0.22, ROWS_POWER_LAW},
    };
    return run_variants(bench, WEIGHT_BSR, variants, COUNT_OF(variants), rows, error);
}

static bool run_dense(struct bench *bench, json_t *rows, struct error *error) {
    static const struct variant variants[] = {
        {false, BSK_F16}, {true, BSK_F16}, {false, BSK_BF16, 16}};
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
    {"TFLOP/s", "tflops", CELL_HUNDREDTHS}
// clang-format on

static const struct column bsr_columns[] = {
    CASE_COLUMNS,
    {"BLOCK", "block", CELL_TEXT},
    {"STORED", "density", CELL_PERCENT},
    {"ROWS", "rows", CELL_TEXT},
    RESULT_COLUMNS,
    {"DENSE cuBLAS", "cublas_full.tflops", CELL_TENTHS},
    {"RATIO", "rate_over_cublas", CELL_HUNDREDTHS},
    {"SPEEDUP", "speedup_over_cublas", CELL_HUNDREDTHS},
    {"cuSPARSE", "cusparse.tflops", CELL_TENTHS},
    {0},
};
static const struct column dense_columns[] = {
    CASE_COLUMNS,
    RESULT_COLUMNS,
    {"cuBLAS", "cublas.tflops", CELL_TENTHS},
    {"RATIO", "rate_over_cublas", CELL_HUNDREDTHS},
    {0},
};

const struct suite bsr_suite = {
    "bsr", OPTION(SHAPE) | OPTION(DTYPE) | OPTION(BLOCK) | OPTION(DENSITY) | OPTION(POWER_LAW),
    bsr_columns, run_bsr};
const struct suite dense_suite = {"dense", OPTION(SHAPE) | OPTION(DTYPE), dense_columns, run_dense};
