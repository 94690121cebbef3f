#include "client/bskctl/bench/layers_summary.h"

#include "client/bskctl/bench/report.h"

#include <math.h>

static const struct column columns[] = {
    {"FORMAT", "format", CELL_TEXT},
    {"MEAN us", "time_us.geometric_mean", CELL_TENTHS},
    {"OVER cuBLAS", "speedup_over_cublas.geometric_mean", CELL_HUNDREDTHS},
    {"LEAST", "speedup_over_cublas.worst", CELL_HUNDREDTHS},
    {"LEAST AT", "speedup_over_cublas.worst_point", CELL_TEXT},
    {"TIME/BOUND", "time_over_bound.geometric_mean", CELL_HUNDREDTHS},
    {"MOST", "time_over_bound.worst", CELL_HUNDREDTHS},
    {"MOST AT", "time_over_bound.worst_point", CELL_TEXT},
    {0},
};

static const struct suite table = {
    "layers_summary", .columns = columns,
    .legend =
        "Means are geometric, over a format's points. LEAST and MOST are its worst points.\n"};

static const struct measure {
    const char *name, *key; /* in the summary, and in a point */
    bool more_is_better;
} measures[] = {
    {"time_us", "kernel_us"},
    {"speedup_over_cublas", "speedup_over_cublas", true},
    {"time_over_bound", "time_over_bound"},
};

struct totals {
    int points;
    double logs, worst;
    const json_t *worst_row;
    const char *worst_tokens;
};

static void add_row(const struct measure *measure, json_t *row, struct totals *totals) {
    const char *key;
    const json_t *point;
    json_object_foreach (row, key, point) {
        double value = json_number(point, measure->key);
        if (value <= 0)
            continue;
        totals->logs += log(value);
        if (!totals->points++ ||
            (measure->more_is_better ? value < totals->worst : value > totals->worst)) {
            totals->worst = value;
            totals->worst_row = row;
            totals->worst_tokens = key + strlen("tokens_");
        }
    }
}

static void summarise(const struct measure *measure, const json_t *rows, json_t *summary) {
    struct totals totals = {0};
    size_t i;
    json_t *row;
    json_array_foreach (rows, i, row)
        if (json_equal(json_object_get(row, "format"), json_object_get(summary, "format")))
            add_row(measure, row, &totals);
    if (!totals.points)
        return;
    json_t *where = json_sprintf("%s %s, %s token%s", json_text(totals.worst_row, "model"),
                                 json_text(totals.worst_row, "layer"), totals.worst_tokens,
                                 strcmp(totals.worst_tokens, "1") != 0 ? "s" : "");
    json_object_set_new(summary, measure->name,
                        json_pack("{si sf sf so}", "points", totals.points, "geometric_mean",
                                  exp(totals.logs / totals.points), "worst", totals.worst,
                                  "worst_point", where));
}

void layers_report_summary(const struct layer_cases *cases, const json_t *rows) {
    json_t *summaries = json_array();
    for (size_t f = 0; f < cases->format_count; f++) {
        json_t *summary = json_pack("{ss}", "format", cases->formats[f].name);
        for (size_t m = 0; m < COUNT_OF(measures); m++)
            summarise(&measures[m], rows, summary);
        json_array_append_new(summaries, summary);
    }
    report_next_table(&table);
    report_keep(summaries);
    json_decref(summaries);
}
