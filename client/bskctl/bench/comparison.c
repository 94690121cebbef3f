#include "client/bskctl/bench/comparison.h"

#include "base/macros.h"
#include "client/bskctl/print.h"

#include <math.h>

static const double ALLOWANCE = 0.05; /* over the spread, which counts up to as much again */

/* What tells the rows of a suite apart. */
static const char *const names[] = {"case",  "way",     "shape",   "dtype",   "layout",
                                    "block", "density", "rows",    "kernel",  "batch",
                                    "heads", "tokens",  "context", "uneven",  "cache",
                                    "model", "layer",   "format",  "routing", "clients"};

static const char *const times[] = {"kernel_us", "round_us", "p50_us"};

struct counts {
    int compared, slower, unmatched;
};

bool comparison_read(const char *path, json_t **report, struct error *error) {
    json_error_t problem;
    *report = json_load_file(path, 0, &problem);
    if (!*report)
        return problem.line > 0
                   ? fail(error, BSK_INVALID, "%s, line %d: %s", path, problem.line, problem.text)
                   : fail(error, BSK_NOT_FOUND, "%s", problem.text);
    json_t *suites = json_object_get(*report, "suites");
    bool is_report = json_is_object(suites);
    const char *suite;
    const json_t *rows;
    json_object_foreach (suites, suite, rows)
        is_report &= json_is_array(rows);
    return is_report ||
           fail(error, BSK_INVALID, "%s is not a report from `bskctl bench --json`", path);
}

struct label {
    char text[256];
};

static struct label label_of(const json_t *row) {
    struct label label = {""};
    for (size_t i = 0, used = 0; i < COUNT_OF(names) && used < sizeof label.text; i++) {
        const json_t *value = json_object_get(row, names[i]);
        char *end = label.text + used;
        if (json_is_string(value))
            used +=
                (size_t)snprintf(end, sizeof label.text - used, " %s", json_string_value(value));
        else if (value)
            used += (size_t)snprintf(end, sizeof label.text - used, " %s=%g", names[i],
                                     json_is_true(value) ? 1 : json_number_value(value));
    }
    return label;
}

/* Either may be NULL, for a case that its report lacks. */
static void compare_times(const char *name, const json_t *old, const json_t *new,
                          struct counts *counts) {
    double spread = fmin(fmax(json_number(old, "spread"), json_number(new, "spread")), ALLOWANCE);
    if (!old || !new) {
        print_note("%s: not in %s", name, old ? "this run" : "the old report");
        counts->unmatched++;
        return;
    }
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        double before = json_number(old, times[i]);
        double after = json_number(new, times[i]);
        counts->compared += before > 0 && after > 0;
        if ((before > 0) != (after > 0)) {
            print_note("%s: no %s in %s", name, times[i],
                       after > 0 ? "the old report" : "this run");
            counts->unmatched++;
        } else if (before > 0 && after > before * (1 + ALLOWANCE + spread)) {
            print_note("%s: slower, %.1f us after %.1f", name, after, before);
            counts->slower++;
        }
    }
}

/* A row may have a point for each number of tokens, as a sweep's has. Then each is a case. */
static void add_cases(const char *suite, json_t *row, json_t *cases) {
    struct label label = label_of(row);
    size_t before = json_array_size(cases);
    const char *key;
    json_t *point;
    json_object_foreach (row, key, point)
        if (json_is_object(point) && !strncmp(key, "tokens_", strlen("tokens_")))
            json_array_append_new(cases, json_pack("[s+++ O]", suite, label.text,
                                                   " tokens=", key + strlen("tokens_"), point));
    if (json_array_size(cases) == before)
        json_array_append_new(cases, json_pack("[s+ O]", suite, label.text, row));
}

/* A list of pairs: a case's name, and its figures. */
static json_t *cases_of(const json_t *report) {
    json_t *cases = json_array();
    const char *suite;
    const json_t *rows;
    json_object_foreach (json_object_get(report, "suites"), suite, rows)
        for (size_t i = 0; i < json_array_size(rows); i++)
            add_cases(suite, json_array_get(rows, i), cases);
    return cases;
}

static const char *name_at(const json_t *cases, size_t i) {
    return json_string_value(json_array_get(json_array_get(cases, i), 0));
}

/* NULL past the end. */
static const json_t *figures_at(const json_t *cases, size_t i) {
    return json_array_get(json_array_get(cases, i), 1);
}

static struct counts compare_cases(const json_t *old_report, const json_t *new_report) {
    json_t *old = cases_of(old_report); /* each leaves it once it is matched */
    json_t *new = cases_of(new_report);
    struct counts counts = {0};
    for (size_t i = 0; i < json_array_size(new); i++) {
        const char *name = name_at(new, i);
        size_t match = 0;
        while (match < json_array_size(old) && strcmp(name_at(old, match), name) != 0)
            match++;
        const json_t *checksum = json_object_get(figures_at(old, match), "checksum");
        compare_times(name, figures_at(old, match), figures_at(new, i), &counts);
        if (checksum && !json_equal(checksum, json_object_get(figures_at(new, i), "checksum")))
            print_note("%s: right, but its bits have changed", name);
        json_array_remove(old, match);
    }
    for (size_t i = 0; i < json_array_size(old); i++)
        compare_times(name_at(old, i), figures_at(old, i), NULL, &counts);
    json_decref(old);
    json_decref(new);
    return counts;
}

bool comparison_run(const json_t *old, const json_t *new, struct error *error) {
    static const char *const conditions[] = {"device", "kernels", "mps", "small"};
    for (size_t i = 0; i < COUNT_OF(conditions); i++) {
        const json_t *before = json_object_get(old, conditions[i]);
        const json_t *after = json_object_get(new, conditions[i]);
        if ((before || after) && !json_equal(before, after))
            return fail(error, BSK_INVALID,
                        "the old report differs in \"%s\", so its times do not compare",
                        conditions[i]);
    }
    if (json_is_true(json_object_get(old, "incomplete")))
        print_note("the old report is of a run that stopped early");
    struct counts counts = compare_cases(old, new);
    if (!counts.compared)
        return fail(error, BSK_INVALID, "the old report has times for none of these cases");
    if (counts.unmatched)
        print_note("%d could not be compared", counts.unmatched);
    print_note("%d of %d cases are slower", counts.slower, counts.compared);
    return !counts.slower || fail(error, BSK_SYSTEM, "there is a regression");
}
