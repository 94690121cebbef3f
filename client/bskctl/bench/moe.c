/* `bench moe`: the MoE job on real models' layers of experts, in direct mode. */
#include "client/bskctl/bench/moe_point.h"
#include "client/bskctl/bench/peers.h"
#include "client/bskctl/bench/report.h"
#include "client/bskctl/bench/suites.h"

#include <inttypes.h>

#define LIST(count) count,

static const int64_t token_counts[] = {MOE_TOKEN_COUNTS(LIST)};

struct grid {
    const struct bench *bench;
    struct moe_cases cases;
    int64_t most_tokens;
    double copy_gbps; /* 0 on a cpu daemon */
    json_t *rows;
};

static bool add_row(const struct grid *grid, const struct moe_layer *layer, const char *format,
                    bool skewed, struct error *error) {
    const struct moe_model *model = layer->model;
    const char *routing = skewed ? "skewed" : "uniform";
    json_t *row =
        json_pack("{ss ss ss sI sI sI sI}", "model", model->name, "format", format, "routing",
                  routing, "top_k", (json_int_t)model->top_k, "experts", (json_int_t)model->experts,
                  "hidden", (json_int_t)model->hidden, "inner", (json_int_t)model->inner);
    json_array_append_new(grid->rows, row);
    if (grid->bench->peers)
        json_object_set_new(row, "copy_gbps", json_real(grid->copy_gbps));
    for (size_t i = 0; i < COUNT_OF(token_counts) && token_counts[i] <= grid->most_tokens; i++) {
        json_t *point = report_add_point(row, token_counts[i]);
        if (!moe_point_measure(layer, skewed, token_counts[i], grid->copy_gbps, point, error))
            return fail_within(error, "%s routing, tokens=%" PRId64, routing, token_counts[i]);
    }
    report_keep(grid->rows);
    return true;
}

static bool measure_format(const struct grid *grid, const struct moe_model *model,
                           const struct moe_pools *pools, const struct layer_format *format,
                           struct error *error) {
    struct moe_layer layer = {grid->bench, model, pools};
    bool ok = moe_layer_create(&layer, format, error) &&
              add_row(grid, &layer, format->name, false, error) &&
              add_row(grid, &layer, format->name, true, error);
    moe_layer_destroy(&layer);
    return ok || fail_within(error, "%s in %s", model->name, format->name);
}

static bool measure_model(const struct grid *grid, size_t index, struct error *error) {
    const struct moe_cases *cases = &grid->cases;
    struct moe_pools pools;
    bool ok =
        moe_pools_create(grid->bench, &cases->models[index], grid->most_tokens, &pools, error);
    for (size_t i = 0; ok && i < cases->format_count; i++) {
        report_progress(index * cases->format_count + i, cases->model_count * cases->format_count);
        ok = measure_format(grid, &cases->models[index], &pools, cases->formats[i], error);
    }
    moe_pools_destroy(&pools);
    return ok;
}

static bool run(struct bench *bench, json_t *rows, struct error *error) {
    struct grid grid = {bench, .most_tokens = MOE_MOST_TOKENS / bench_shrink(bench), .rows = rows};
    bool ok = moe_cases_choose(bench->options, &grid.cases, error) &&
              (!bench->peers || bench->peers->copy_gbps(bench, &grid.copy_gbps, error));
    if (ok && bench->small)
        moe_cases_shrink(&grid.cases, bench_shrink(bench));
    for (size_t i = 0; ok && i < grid.cases.model_count; i++)
        ok = measure_model(&grid, i, error);
    return ok;
}

static bool check_options(const struct options *options, struct error *error) {
    struct moe_cases cases;
    return moe_cases_choose(options, &cases, error);
}

#define TIME(count) {#count, "tokens_" #count ".kernel_us", CELL_TENTHS},
#define BANDWIDTH(count) {"C" #count, "tokens_" #count ".bandwidth_over_copy", CELL_HUNDREDTHS},
#define RATE(count) {"T" #count, "tokens_" #count ".tflops", CELL_COUNT},

static const struct column columns[] = {
    {"MODEL", "model", CELL_TEXT},
    {"FORMAT", "format", CELL_TEXT},
    {"ROUTING", "routing", CELL_TEXT},
    MOE_TOKEN_COUNTS(TIME) MOE_TOKEN_COUNTS(BANDWIDTH) RATE(512) RATE(4096){0},
};

const struct suite moe_suite = {
    "moe",
    OPTION(FORMAT) | OPTION(MODEL),
    columns,
    run,
    "Under each number of tokens is the time in us. Under C and a number are the chosen experts'\n"
    "stored bytes over that time, as a share of the copy bandwidth. Under T are the TFLOP/s.\n",
    check_options,
    .only_if_named = true};
