/* The tenants suite: how clients in several processes share one device. */
#include "client/bskctl/bench/decoders.h"
#include "client/bskctl/bench/report.h"
#include "client/bskctl/bench/suites.h"
#include "client/bskctl/bench/urgent.h"

/* The first of the rows is of the client alone. */
static bool time_urgent(const struct urgent *urgent, const char *name, json_t *rows,
                        struct error *error) {
    struct timing timing;
    if (!urgent_time(urgent, urgent->bench.small ? 200 : 3000, &timing, error))
        return false;
    json_t *row = json_pack("{ss sf sf sf}", "case", name, "p50_us", timing.us, "p99_us",
                            timing.p99_us, "max_us", timing.max_us);
    if (json_array_size(rows))
        json_object_set_new(
            row, "added_p99_us",
            json_real(timing.p99_us - json_number(json_array_get(rows, 0), "p99_us")));
    json_array_append_new(rows, row);
    return true;
}

/* The same, and how fast the neighbour got on meanwhile. */
static bool time_beside(const struct urgent *urgent, const char *name,
                        const struct neighbour *neighbour, const char *rate, json_t *rows,
                        struct error *error) {
    double before;
    double after;
    if (!neighbour_get_progress(neighbour, &before, error))
        return false;
    int64_t start = clock_now();
    if (!time_urgent(urgent, name, rows, error) ||
        !neighbour_get_progress(neighbour, &after, error))
        return false;
    json_object_set_new(json_array_get(rows, json_array_size(rows) - 1), rate,
                        json_real((after - before) * SECOND / (double)(clock_now() - start)));
    return true;
}

static bool time_beside_packer(const struct urgent *urgent, const struct bench *bench, json_t *rows,
                               struct error *error) {
    struct neighbour packer = {0};
    bool ok =
        neighbour_start(bench, ROLE_PACKER, &packer, error) &&
        time_beside(urgent, "urgent, beside packing", &packer, "weights_a_second", rows, error);
    return neighbours_stop(&packer, 1, ok, error);
}

static bool measure_urgency(const struct bench *bench, json_t *rows, struct error *error) {
    struct urgent urgent;
    struct neighbour neighbours[2] = {0};
    bool ok = urgent_create(bench, bench->small ? 64 : 8192, &urgent, error) &&
              time_urgent(&urgent, "urgent, alone", rows, error) &&
              time_beside_packer(&urgent, bench, rows, error) &&
              neighbour_start(bench, ROLE_FLOOD, &neighbours[0], error) &&
              time_beside(&urgent, "urgent, beside a flood", &neighbours[0], "flood_device_share",
                          rows, error) &&
              neighbour_start(bench, ROLE_CHURN, &neighbours[1], error) &&
              time_beside(&urgent, "urgent, beside a flood and churn", &neighbours[1],
                          "buffers_a_second", rows, error);
    urgent_destroy(&urgent);
    return neighbours_stop(neighbours, 2, ok, error);
}

static bool ask_both(const struct neighbour neighbours[2], double seconds[2], struct error *error) {
    return neighbour_get_progress(&neighbours[0], &seconds[0], error) &&
           neighbour_get_progress(&neighbours[1], &seconds[1], error);
}

static bool measure_shares(const struct bench *bench, json_t *rows, struct error *error) {
    struct neighbour neighbours[2] = {0};
    double before[2];
    double after[2];
    bool ok = neighbour_start(bench, ROLE_THREE_SHARES, &neighbours[0], error) &&
              neighbour_start(bench, ROLE_ONE_SHARE, &neighbours[1], error) &&
              ask_both(neighbours, before, error);
    if (ok)
        clock_sleep(SECOND);
    ok = ok && ask_both(neighbours, after, error);
    if (ok)
        json_array_append_new(rows, json_pack("{ss sf}", "case",
                                              "two floods, with shares of 3 and 1", "time_ratio",
                                              (after[0] - before[0]) / (after[1] - before[1])));
    return neighbours_stop(neighbours, 2, ok, error);
}

static bool run(struct bench *bench, json_t *rows, struct error *error) {
    static bool (*const parts[])(const struct bench *, json_t *, struct error *) = {
        measure_urgency, measure_shares, decoders_measure};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        report_progress(i, COUNT_OF(parts));
        if (!parts[i](bench, rows, error))
            return false;
        report_keep(rows); /* only now, because neighbours check their results as they stop */
    }
    return true;
}

static const struct column columns[] = {
    {"CASE", "case", CELL_TEXT},
    {"P50 us", "p50_us", CELL_TENTHS},
    {"P99 us", "p99_us", CELL_TENTHS},
    {"MAX us", "max_us", CELL_TENTHS},
    {"ADDED P99 us", "added_p99_us", CELL_TENTHS},
    {"FLOOD'S TIME", "flood_device_share", CELL_PERCENT},
    {"BUFFERS/s", "buffers_a_second", CELL_TENTHS},
    {"WEIGHTS/s", "weights_a_second", CELL_TENTHS},
    {"TIME RATIO", "time_ratio", CELL_HUNDREDTHS},
    {"JOBS/s", "jobs_a_second", CELL_COUNT},
    {"JOBS A LAUNCH", "jobs_a_launch", CELL_HUNDREDTHS},
    {"SPEEDUP", "speedup", CELL_HUNDREDTHS},
    {0},
};

const struct suite tenants_suite = {"tenants", 0, columns, run};
