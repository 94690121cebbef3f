/* The handoff suite: what it costs to have the daemon run a tiny GEMM, over running it here. */
#include "client/bskctl/bench/peers.h"

static const struct way {
    const char *name;
    size_t rounds;
    int64_t pause_ns;
} ways[] = {
    {"socket", 2000, 0},
    {"socket, after 2 ms idle", 200, 2 * MILLISECOND},
};

static bool measure(const struct bench *bench, const struct gemm_problem *problem,
                    const struct way *way, json_t *rows, struct error *error) {
    struct timing ours;
    struct timing local;
    if (!time_as_client(bench, &problem->job.job, way->rounds, way->pause_ns, &ours, error) ||
        !gemm_problem_check(problem, 1, error))
        return false;
    json_t *row = json_pack("{ss sf sf sf}", "way", way->name, "round_us", ours.us, "p99_us",
                            ours.p99_us, "spread", ours.spread);
    json_array_append_new(rows, row);
    if (!bench->peers)
        return true;
    struct action in_process = {bench->peers->launch_and_wait, &problem->job};
    if (!time_on_host(in_process, way->rounds, way->pause_ns, &local, error) ||
        !gemm_problem_check(problem, 1, error))
        return false;
    json_object_update_new(
        row, json_pack("{sf sf}", "in_process_us", local.us, "added_us", ours.us - local.us));
    return true;
}

static bool run(struct bench *bench, json_t *rows, struct error *error) {
    const struct gemm_case tiny = {WEIGHT_IN_BUFFER, 16, 64, 64, .in = BSK_F16, .out = BSK_F16};
    struct gemm_problem problem;
    bool ok = gemm_problem_create(bench->venue, &tiny, 1, &problem, error);
    for (size_t i = 0; ok && i < COUNT_OF(ways); i++)
        ok = measure(bench, &problem, &ways[i], rows, error);
    gemm_problem_destroy(&problem);
    return ok;
}

static const struct column columns[] = {
    {"WAY", "way", CELL_TEXT},
    {"ROUND us", "round_us", CELL_TENTHS},
    {"P99 us", "p99_us", CELL_TENTHS},
    {"IN-PROCESS us", "in_process_us", CELL_TENTHS},
    {"ADDED us", "added_us", CELL_TENTHS},
    {0},
};

const struct suite handoff_suite = {"handoff", 0, columns, run};
