#include "client/bskctl/bench/layers_step.h"

#include "client/bskctl/bench/layers_point.h"
#include "client/bskctl/bench/report.h"

enum { SMALL_BLOCKS = 2 };

static const struct column columns[] = {
    {"MODEL", "model", CELL_TEXT},
    {"FORMAT", "format", CELL_TEXT},
    {"PRODUCTS", "products", CELL_COUNT},
    {"WEIGHTS", "weight_bytes", CELL_BYTES},
    {"STEP us", "kernel_us", CELL_TENTHS},
    {"SPREAD", "spread", CELL_PERCENT},
    {"cuBLAS us", "cublas_us", CELL_TENTHS},
    {"OVER cuBLAS", "speedup_over_cublas", CELL_HUNDREDTHS},
    {0},
};

static const struct suite table = {
    "layers_step", .columns = columns,
    .legend = "Each row times all the products of a decoding step, for one token, in one graph.\n"};

static size_t product_count(const struct bench *bench, const struct model *model) {
    return LAYERS_A_MODEL * (size_t)(bench->small ? SMALL_BLOCKS : model->step_blocks);
}

static bool add_products(struct sequence *sequence, const struct model *model,
                         struct error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < product_count(sequence->bench, model); i++)
        ok = sequence_add(sequence, model_layer(sequence->bench, model, i % LAYERS_A_MODEL), error);
    return ok;
}

static bool measure_format(const struct sequence *peer, const struct model *model,
                           const struct layer_format *format, json_t *rows, struct error *error) {
    struct sequence ours = {peer->bench, peer->pools, format, 1, true};
    bool ok = add_products(&ours, model, error);
    json_t *row =
        json_pack("{ss ss sI sI}", "model", model->name, "format", format->name, "products",
                  (json_int_t)ours.count, "weight_bytes", (json_int_t)ours.weight_bytes);
    json_array_append_new(rows, row);
    ok = ok && point_measure(&ours, peer, 1, row, error);
    sequence_destroy(&ours);
    if (ok)
        report_keep(rows);
    return ok || fail_within(error, "a step of %s in %s", model->name, format->name);
}

static bool measure_model(const struct bench *bench, const struct layer_cases *cases,
                          const struct model *model, json_t *rows, struct error *error) {
    struct pool_sizes sizes = {0};
    struct pools pools;
    struct sequence peer = {bench, &pools, NULL, 1, true};
    for (size_t i = 0; i < LAYERS_A_MODEL; i++)
        pool_sizes_include(&sizes, model_layer(bench, model, i), 1,
                           (int64_t)product_count(bench, model));
    if (!json_array_size(rows))
        report_next_table(&table);
    bool ok = pools_create(bench, sizes, &pools, error) &&
              (!bench->peers || add_products(&peer, model, error));
    for (size_t i = 0; ok && i < cases->format_count; i++) {
        report_progress(i, cases->format_count);
        ok = !cases->formats[i].in_step ||
             measure_format(&peer, model, &cases->formats[i], rows, error);
    }
    sequence_destroy(&peer);
    pools_destroy(&pools);
    return ok;
}

bool layers_report_steps(const struct bench *bench, const struct layer_cases *cases,
                         struct error *error) {
    json_t *rows = json_array();
    bool has_format = false;
    bool ok = true;
    for (size_t i = 0; i < cases->format_count; i++)
        has_format |= cases->formats[i].in_step;
    for (size_t i = 0; ok && has_format && i < cases->model_count; i++)
        ok = !cases->models[i].step_blocks ||
             measure_model(bench, cases, &cases->models[i], rows, error);
    json_decref(rows);
    return ok;
}
