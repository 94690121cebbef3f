#include "client/bskctl/bench/comparison.h"

#include "base/macros.h"
#include "client/bskctl/print.h"

#include <math.h>

static const double ALLOWANCE = 0.05; /* over the spread, which counts up to as much again */

/* What tells the rows of a suite apart. */
static const char *const names[] = {"case",  "way",     "shape",   "dtype",  "layout",
                                    "block", "density", "rows",    "kernel", "batch",
                                    "heads", "tokens",  "context", "uneven", "cache"};

static const char *const times[] = {"kernel_us", "round_us", "p50_us"};

struct tally {
    int compared, slower;
};

bool comparison_read(const char *path, json_t **report, struct error *error) {
    json_error_t problem;
    *report = json_load_file(path, 0, &problem);
    if (!*report)
        return problem.line > 0
                   ? fail(error, BSK_INVALID, "%s, line %d: %s", path, problem.line, problem.text)
                   : fail(error, BSK_NOT_FOUND, "%s", problem.text);
    return json_is_object(json_object_get(*report, "suites")) ||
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

static void compare_times(const char *suite, const char *label, const json_t *old,
                          const json_t *new, struct tally *tally) {
    double spread = fmin(fmax(json_number(old, "spread"), json_number(new, "spread")), ALLOWANCE);
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        double before = json_number(old, times[i]);
        double after = json_number(new, times[i]);
        tally->compared += before > 0 && after > 0;
        if (before > 0 && after > before * (1 + ALLOWANCE + spread)) {
            fprintf(stderr, "%s%s: slower, %.1f us after %.1f\n", suite, label, after, before);
            tally->slower++;
        }
    }
}

/* A sweep's row has a point for each number of tokens. */
static void compare_rows(const char *suite, const json_t *old, json_t *new, struct tally *tally) {
    struct label label = label_of(new);
    const json_t *checksum = json_object_get(old, "checksum");
    const char *key;
    json_t *point;
    compare_times(suite, label.text, old, new, tally);
    json_object_foreach (new, key, point)
        if (!strncmp(key, "tokens_", strlen("tokens_")))
            compare_times(suite, label.text, json_object_get(old, key), point, tally);
    if (checksum && !json_equal(checksum, json_object_get(new, "checksum")))
        fprintf(stderr, "%s%s: right, but its bits have changed\n", suite, label.text);
}

static const json_t *find_row(const json_t *rows, const json_t *like) {
    size_t i;
    const json_t *row;
    json_array_foreach (rows, i, row)
        if (!strcmp(label_of(row).text, label_of(like).text))
            return row;
    return NULL;
}

bool comparison_run(const json_t *old, const json_t *new, struct error *error) {
    static const char *const conditions[] = {"device", "kernels", "mps"};
    struct tally tally = {0};
    for (size_t i = 0; i < COUNT_OF(conditions); i++)
        if (!json_equal(json_object_get(old, conditions[i]), json_object_get(new, conditions[i])))
            return fail(error, BSK_INVALID,
                        "the old report differs in \"%s\", so its times do not compare",
                        conditions[i]);
    const char *suite;
    json_t *rows;
    json_object_foreach (json_object_get(new, "suites"), suite, rows) {
        for (size_t i = 0; i < json_array_size(rows); i++)
            compare_rows(suite,
                         find_row(json_object_get(json_object_get(old, "suites"), suite),
                                  json_array_get(rows, i)),
                         json_array_get(rows, i), &tally);
    }
    if (!tally.compared)
        return fail(error, BSK_INVALID, "the old report has none of these cases");
    fprintf(stderr, "%d of %d cases are slower\n", tally.slower, tally.compared);
    return !tally.slower || fail(error, BSK_SYSTEM, "there is a regression");
}
