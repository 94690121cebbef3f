/* `bskctl top`: what each client did between two looks. */
#include "base/clock.h"
#include "base/histogram.h"
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"

#include <stdlib.h>
#include <unistd.h>

enum { LONGEST_INTERVAL = 3600 };

static const struct column columns[] = {
    {"PID", "pid", CELL_COUNT},
    {"USER", "uid", CELL_COUNT},
    {"PRIORITY", "priority", CELL_TEXT},
    {"GPU", "device_share", CELL_PERCENT},
    {"JOBS/s", "jobs_a_second", CELL_COUNT},
    {"QUEUE", "open_runs", CELL_COUNT},
    {"P50 us", "p50_us", CELL_COUNT},
    {"P99 us", "p99_us", CELL_COUNT},
    {"MEMORY", "buffer_bytes", CELL_BYTES},
    {"MAPPED", "mapped_bytes", CELL_BYTES, .optional = true},
    {"DEVICE", "device", CELL_TEXT},
    {"NAME", "name", CELL_TEXT},
    {0},
};

/* NULL for a client that is new, which reads as all zeros. */
static const json_t *find_before(const json_t *before, const json_t *client) {
    size_t i;
    const json_t *candidate;
    json_array_foreach (before, i, candidate)
        if (json_equal(json_object_get(candidate, "id"), json_object_get(client, "id")))
            return candidate;
    return NULL;
}

static double runs_in(const json_t *client, int bucket) {
    return daemon_bucket_count(json_object_get(client, "latencies"), bucket);
}

/* The bound of the bucket that it lies in, or null if no run has ended. */
static json_t *percentile(const json_t *before, const json_t *after, double share) {
    double runs = 0;
    for (int bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
        runs += runs_in(after, bucket) - runs_in(before, bucket);
    double seen = 0;
    for (int bucket = 0; runs > 0 && bucket < HISTOGRAM_BUCKETS; bucket++) {
        seen += runs_in(after, bucket) - runs_in(before, bucket);
        if (seen >= share * runs)
            return json_real((double)histogram_bound_ns(bucket) / MICROSECOND);
    }
    return json_null();
}

static json_t *row_of(const json_t *before, json_t *after, double seconds) {
    json_t *row = json_copy(after);
    json_object_del(row, "latencies");
    json_object_update_new(
        row,
        json_pack("{sf sf so so}", "device_share",
                  (json_number(after, "device_seconds") - json_number(before, "device_seconds")) /
                      seconds,
                  "jobs_a_second",
                  (json_number(after, "jobs") - json_number(before, "jobs")) / seconds, "p50_us",
                  percentile(before, after, 0.5), "p99_us", percentile(before, after, 0.99)));
    return row;
}

static json_t *busiest_first(const json_t *before, const json_t *after, double seconds) {
    json_t *rows = json_array();
    size_t i;
    json_t *client;
    json_array_foreach (after, i, client) {
        json_t *row = row_of(find_before(before, client), client, seconds);
        size_t place = json_array_size(rows);
        while (place && json_number(json_array_get(rows, place - 1), "device_share") <
                            json_number(row, "device_share"))
            place--;
        json_array_insert_new(rows, place, row);
    }
    return rows;
}

static bool read_interval(const struct options *options, int64_t *seconds, struct error *error) {
    *seconds = 1;
    return option_sizes(options, OPTION_INTERVAL, 1, LONGEST_INTERVAL, seconds, error);
}

bool command_top_check(const struct options *options, struct error *error) {
    return read_interval(options, &(int64_t){0}, error);
}

bool command_top(bsk_client *client, const struct options *options, struct error *error) {
    bool live =
        isatty(STDOUT_FILENO) && !options->value[OPTION_ONCE] && !options->value[OPTION_JSON];
    int64_t interval;
    json_t *before;
    if (!read_interval(options, &interval, error) || !daemon_clients(client, &before, error))
        return false;
    bool ok;
    do {
        json_t *after = NULL;
        int64_t start = clock_now();
        clock_sleep(interval * SECOND);
        ok = daemon_clients(client, &after, error);
        if (ok) {
            fputs(live ? "\033[H\033[2J" : "", stdout);
            print_list(options->value[OPTION_JSON], "clients", columns,
                       busiest_first(before, after, (double)(clock_now() - start) / SECOND));
            fflush(stdout);
        }
        json_decref(before);
        before = after;
    } while (ok && live);
    json_decref(before);
    return ok;
}
