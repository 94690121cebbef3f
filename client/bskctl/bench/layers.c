/* `bench layers`: every format on real models' layers, in direct mode, against BF16 cuBLAS. */
#include "client/bskctl/bench/layers_point.h"
#include "client/bskctl/bench/layers_step.h"
#include "client/bskctl/bench/layers_summary.h"
#include "client/bskctl/bench/peers.h"
#include "client/bskctl/bench/report.h"
#include "client/bskctl/bench/suites.h"

#include <inttypes.h>

#define LIST(count) count,

enum { TIMES_THE_L2 = 3, SMALL_WEIGHTS = 2 };

static const int64_t token_counts[] = {LAYER_TOKEN_COUNTS(LIST)};

struct grid {
    const struct bench *bench;
    struct layer_cases cases;
    struct pools pools;
    int64_t most_tokens;
    double l2_bytes, copy_gbps; /* 0 on a cpu daemon */
    json_t *rows;
};

/* --shape gives one layer, and a small run has one model's. */
static size_t layer_count(const struct grid *grid) {
    return !grid->cases.model_count ? 1
           : grid->bench->small     ? LAYERS_A_MODEL
                                    : LAYERS_A_MODEL * grid->cases.model_count;
}

static struct layer layer_at(const struct grid *grid, size_t index) {
    const int64_t *shape = grid->bench->settings.shape;
    return grid->cases.model_count
               ? model_layer(grid->bench, &grid->cases.models[index / LAYERS_A_MODEL],
                             index % LAYERS_A_MODEL)
               : (struct layer){"custom", "layer", shape[1], shape[2]};
}

/* So many that each has left the L2 before it is used again. */
static bool add_weights(const struct grid *grid, struct sequence *sequence, struct layer layer,
                        struct error *error) {
    size_t most = grid->bench->small ? SMALL_WEIGHTS : MOST_WEIGHTS;
    bool ok = true;
    while (ok && sequence->count < most &&
           (grid->bench->small || sequence->weight_bytes < TIMES_THE_L2 * grid->l2_bytes))
        ok = sequence_add(sequence, layer, error);
    return ok;
}

static bool add_points(const struct grid *grid, const struct sequence *ours,
                       const struct sequence *peer, json_t *row, struct error *error) {
    double bytes = ours->weight_bytes / (double)ours->count;
    json_object_update_new(row, json_pack("{sI sI}", "weights", (json_int_t)ours->count,
                                          "weight_bytes", (json_int_t)bytes));
    if (grid->bench->peers)
        json_object_set_new(row, "copy_gbps", json_real(grid->copy_gbps));
    for (size_t i = 0; i < COUNT_OF(token_counts) && token_counts[i] <= grid->most_tokens; i++) {
        json_t *point = report_add_point(row, token_counts[i]);
        if (!point_measure(ours, peer, token_counts[i], point, error))
            return fail_within(error, "tokens=%" PRId64, token_counts[i]);
        if (grid->bench->peers && token_counts[i] <= MOST_BOUNDED_TOKENS)
            point_add_bound(point, bytes, grid->copy_gbps);
    }
    report_keep(grid->rows);
    return true;
}

static bool measure_format(const struct grid *grid, const struct sequence *peer, struct layer layer,
                           const struct layer_format *format, struct error *error) {
    struct sequence ours = {grid->bench, &grid->pools, format, grid->most_tokens};
    json_t *row = json_pack("{ss ss so ss}", "model", layer.model, "layer", layer.name, "shape",
                            json_sprintf("%" PRId64 "x%" PRId64, layer.features, layer.depth),
                            "format", format->name);
    report_progress(json_array_size(grid->rows), layer_count(grid) * grid->cases.format_count);
    json_array_append_new(grid->rows, row);
    bool ok = add_weights(grid, &ours, layer, error) && add_points(grid, &ours, peer, row, error);
    sequence_destroy(&ours);
    return ok || fail_within(error, "%s %s in %s", layer.model, layer.name, format->name);
}

static bool measure_layer(const struct grid *grid, struct layer layer, struct error *error) {
    struct sequence peer = {grid->bench, &grid->pools, NULL, grid->most_tokens};
    bool ok = !grid->bench->peers || add_weights(grid, &peer, layer, error);
    for (size_t i = 0; ok && i < grid->cases.format_count; i++)
        ok = measure_format(grid, &peer, layer, &grid->cases.formats[i], error);
    sequence_destroy(&peer);
    return ok;
}

static bool measure_grid(struct grid *grid, struct error *error) {
    struct pool_sizes sizes = {0};
    for (size_t i = 0; i < layer_count(grid); i++)
        pool_sizes_include(&sizes, layer_at(grid, i), grid->most_tokens, 1);
    bool ok = pools_create(grid->bench, sizes, &grid->pools, error);
    for (size_t i = 0; ok && i < layer_count(grid); i++)
        ok = measure_layer(grid, layer_at(grid, i), error);
    pools_destroy(&grid->pools);
    return ok;
}

static bool run(struct bench *bench, json_t *rows, struct error *error) {
    int64_t most_tokens = token_counts[COUNT_OF(token_counts) - 1];
    struct grid grid = {
        bench,
        .most_tokens = min64(given_or(bench->settings.shape[0], most_tokens / bench_shrink(bench)),
                             most_tokens),
        .rows = rows};
    if (!layer_cases_choose(bench->options, &grid.cases, error) ||
        (bench->peers && (!bench->peers->l2_bytes(&grid.l2_bytes, error) ||
                          !bench->peers->copy_gbps(bench, &grid.copy_gbps, error))) ||
        !measure_grid(&grid, error) || !layers_report_steps(bench, &grid.cases, error))
        return false;
    layers_report_summary(&grid.cases, rows);
    return true;
}

static bool check_options(const struct options *options, struct error *error) {
    struct layer_cases cases;
    return layer_cases_choose(options, &cases, error);
}

#define SPEEDUP(count) {#count, "tokens_" #count ".speedup_over_cublas", CELL_HUNDREDTHS},
#define BOUND(count) {"B" #count, "tokens_" #count ".time_over_bound", CELL_HUNDREDTHS},

static const struct column columns[] = {
    {"MODEL", "model", CELL_TEXT},
    {"LAYER", "layer", CELL_TEXT},
    {"WEIGHT", "shape", CELL_TEXT},
    {"FORMAT", "format", CELL_TEXT},
    {"1 TOKEN us", "tokens_1.kernel_us", CELL_TENTHS},
    LAYER_TOKEN_COUNTS(SPEEDUP) BOUNDED_TOKEN_COUNTS(BOUND){0},
};

const struct suite layers_suite = {
    "layers",
    OPTION(FORMAT) | OPTION(MODEL) | OPTION(SHAPE),
    columns,
    run,
    "Under each number of tokens is the speed-up over BF16 cuBLAS. Under B and a number is the\n"
    "time over the bound: 3 us, plus the stored bytes at 0.9 of the copy bandwidth.\n",
    check_options,
    .only_if_named = true};
