/* The mla suite. Its baselines are a copy's bandwidth and cuBLAS's rate, in the same run. */
#include "client/bskctl/bench/peers.h"
#include "client/bskctl/bench/report.h"
#include "client/bskctl/bench/suites.h"
#include "verify/mla_reference.h"

enum { CHECK_EFFORT = 1 << 17, SMALL = 64 };

#define CASE(b, t, h, context, ...) {b, t, h, context, BSK_BF16, .page_size = 64, __VA_ARGS__}

static const struct mla_case cases[] = {
    CASE(128, 1, 16, 4096),
    CASE(128, 1, 16, 16384),
    CASE(128, 1, 64, 4096),
    CASE(128, 1, 128, 4096),
    CASE(128, 2, 128, 4096),
    CASE(128, 2, 128, 16384),
    CASE(1, 1, 16, 32768),
    CASE(8, 1, 16, 1024),
    CASE(128, 1, 16, 4096, .uneven = true),
    CASE(128, 1, 128, 4096, .uneven = true),
    CASE(128, 1, 16, 4096, .cache = CACHE_FP8),
    CASE(128, 1, 16, 4096, .cache = CACHE_NVFP4),
};

/* Both are 0 on a cpu daemon. */
struct baselines {
    double copy_gbps, cublas_tflops;
};

static bool measure_baselines(const struct bench *bench, struct baselines *baselines,
                              struct error *error) {
    int64_t side = 8192 / bench_shrink(bench);
    const struct gemm_case square = {WEIGHT_IN_BUFFER, side,           side, side,
                                     .in = BSK_BF16,   .out = BSK_BF16};
    struct gemm_problem problem;
    struct timing product;
    bool ok = gemm_problem_create(bench->target, &square, 1, &problem, error) &&
              bench->peers->dense(bench, &problem, &product, error) &&
              gemm_problem_check(&problem, 256, error) &&
              bench->peers->copy_gbps(bench, &baselines->copy_gbps, error);
    if (ok)
        baselines->cublas_tflops = gemm_problem_flops(&problem) / product.us / 1e6;
    gemm_problem_destroy(&problem);
    return ok;
}

static bool measure(const struct bench *bench, const struct mla_problem *problem,
                    struct baselines baselines, json_t *rows, struct error *error) {

    const struct mla_case *shape = &problem->shape;
    struct timing kernel;
    struct timing client;
    struct mla_errors errors;
    struct checksum checksum;
    if (!time_as_client(bench, &problem->job.job, (size_t)bench->settings.repeats, 0, &client,
                        error) ||
        !time_in_daemon(bench, &problem->job.job, &kernel, error) ||
        !guarded_checksum(&problem->out, &checksum, error) ||
        !mla_problem_check(problem, CHECK_EFFORT, &errors, error))
        return false;
    int64_t queries = shape->tokens * shape->heads;
    int64_t row_bytes =
        2 * (int64_t)(CHANNELS + LATENT); /* of q and out; and as many FLOPs a token */
    double gbps = (double)(problem->cached_tokens * cache_token_bytes(shape->cache) +
                           shape->batch * queries * row_bytes) /
                  kernel.us / 1e3;
    double tflops = (double)(problem->cached_tokens * queries * row_bytes) / kernel.us / 1e6;
    json_t *row =
        json_pack("{sI sI sI sI sb ss ss sf sf sf sf sf sf}", "batch", (json_int_t)shape->batch,
                  "heads", (json_int_t)shape->heads, "tokens", (json_int_t)shape->tokens, "context",
                  (json_int_t)(problem->cached_tokens / shape->batch), "uneven", shape->uneven,
                  "dtype", dtype_name(shape->dtype), "cache", cache_names[shape->cache],
                  "kernel_us", kernel.us, "spread", kernel.spread, "client_us", client.us, "gbps",
                  gbps, "tflops", tflops, "error", errors.arithmetic);
    json_object_set_new(row, "checksum", json_string(checksum.text));
    if (problem->quantised.host.rank)
        json_object_set_new(row, "storage_error", json_real(errors.storage));
    if (bench->peers)
        json_object_update_new(
            row, json_pack("{sf sf sf sf}", "copy_gbps", baselines.copy_gbps, "bandwidth_over_copy",
                           gbps / baselines.copy_gbps, "cublas_tflops", baselines.cublas_tflops,
                           "rate_over_cublas", tflops / baselines.cublas_tflops));
    json_array_append_new(rows, row);
    report_keep(rows);
    return true;
}

static struct mla_case case_of(const struct bench *bench, struct mla_case shape) {
    const struct settings *settings = &bench->settings;
    int64_t shrink = bench->small ? SMALL : 1;
    shape.batch = given_or(settings->batch, ceil_div(shape.batch, shrink));
    shape.heads = given_or(settings->heads, shape.heads);
    shape.tokens = given_or(settings->tokens, shape.tokens);
    shape.length = given_or(settings->context, shape.length / shrink);
    shape.dtype = settings->dtype ? settings->dtype : shape.dtype;
    shape.cache = settings->cache < 0 ? shape.cache : (enum cache_kind)settings->cache;
    return shape;
}

static bool run(struct bench *bench, json_t *rows, struct error *error) {
    struct baselines baselines = {0};
    size_t count = is_custom(bench, &mla_suite) ? 1 : COUNT_OF(cases);
    report_progress(0, count);
    bool ok = !bench->peers || measure_baselines(bench, &baselines, error);
    for (size_t i = 0; ok && i < count; i++) {
        report_progress(i, count);
        struct mla_case shape = case_of(bench, cases[i]);
        struct mla_problem problem;
        ok = mla_problem_create(bench->target, &shape, i + 1, &problem, error) &&
             measure(bench, &problem, baselines, rows, error);
        mla_problem_destroy(&problem);
    }
    return ok;
}

static const struct column columns[] = {
    {"BATCH", "batch", CELL_COUNT},
    {"HEADS", "heads", CELL_COUNT},
    {"TOKENS", "tokens", CELL_COUNT},
    {"CONTEXT", "context", CELL_COUNT},
    {"UNEVEN", "uneven", CELL_TEXT},
    {"CACHE", "cache", CELL_TEXT},
    {"KERNEL us", "kernel_us", CELL_TENTHS},
    {"SPREAD", "spread", CELL_PERCENT},
    {"CLIENT us", "client_us", CELL_TENTHS},
    {"GB/s", "gbps", CELL_TENTHS},
    {"OF COPY", "bandwidth_over_copy", CELL_HUNDREDTHS},
    {"TFLOP/s", "tflops", CELL_HUNDREDTHS},
    {"OF cuBLAS", "rate_over_cublas", CELL_HUNDREDTHS},
    {"ERROR", "error", CELL_PERCENT},
    {"STORAGE LOSS", "storage_error", CELL_PERCENT},
    {0},
};

const struct suite mla_suite = {
    "mla",
    OPTION(DTYPE) | OPTION(BATCH) | OPTION(HEADS) | OPTION(TOKENS) | OPTION(CONTEXT) |
        OPTION(CACHE),
    columns, run,
    "The CUDA Toolkit has no MLA to time here. OF COPY is a share of a plain copy's bandwidth,\n"
    "and OF cuBLAS of a large 16-bit GEMM's rate.\n"};
