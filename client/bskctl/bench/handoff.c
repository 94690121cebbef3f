/* The handoff suite: what it costs to have the daemon run a tiny GEMM, over running it here. */
#include "client/bskctl/bench/handoff.h"

#include "client/bskctl/bench/peers.h"
#include "client/bskctl/bench/report.h"
#include "client/bskctl/bench/suites.h"

static const struct way {
    const char *name;
    enum { BY_SOCKET, BY_CPU, BY_STREAM } means;
    size_t rounds;
    int64_t pause_ns;
    int in_a_graph;
    bool packed; /* its weight is the daemon's, so the daemon runs a kernel of its own */
} ways[] = {
    {"socket", BY_SOCKET, 2000},
    {"socket, after 2 ms idle", BY_SOCKET, 200, 2 * MILLISECOND},
    {"doorbell, by the CPU", BY_CPU, 2000},
    {"doorbell, by a stream", BY_STREAM},
    {"doorbell, by a graph of 1", BY_STREAM, .in_a_graph = 1},
    {"doorbell, by a graph of 32", BY_STREAM, .in_a_graph = 32},
    {"the same, on a packed weight", BY_STREAM, .in_a_graph = 32, .packed = true},
};

struct trial {
    const struct bench *bench;
    struct gemm_problem job, own; /* the second stands for the client's own kernels */
    bsk_plan plans[2];            /* with the weight in a buffer, and packed */
};

static bool time_way(const struct trial *trial, const struct way *way, bool in_process,
                     struct timing *timing, struct error *error) {
    const struct bench *bench = trial->bench;
    const bsk_gemm *job = &trial->job.job;
    struct rounds rounds = {&trial->own.job, job, in_process ? NULL : bench->target.client,
                            trial->plans[way->packed], way->in_a_graph};
    bool ok;
    if (way->means == BY_STREAM)
        ok = bench->peers->stream_rounds(&rounds, timing, error);
    else if (in_process)
        ok = time_on_host((struct action){bench->peers->launch_and_wait, job}, way->rounds,
                          way->pause_ns, timing, error);
    else if (way->means == BY_CPU)
        ok = time_plan(bench, trial->plans[way->packed], way->rounds, way->pause_ns, timing, error);
    else
        ok = time_as_client(bench, &job->job, way->rounds, way->pause_ns, timing, error);
    return ok && gemm_problem_check(&trial->job, 1, error);
}

static bool measure(const struct trial *trial, const struct way *way, json_t *rows,
                    struct error *error) {
    struct timing ours;
    struct timing local;
    if (way->means == BY_STREAM && !trial->bench->peers)
        return true;
    if (!time_way(trial, way, false, &ours, error))
        return false;
    json_t *row =
        json_pack("{ss sf sf}", "way", way->name, "round_us", ours.us, "spread", ours.spread);
    json_array_append_new(rows, row);
    if (way->means != BY_STREAM)
        json_object_set_new(row, "p99_us", json_real(ours.p99_us));
    if (!trial->bench->peers)
        return true;
    if (!time_way(trial, way, true, &local, error))
        return false;
    json_object_update_new(
        row, json_pack("{sf sf}", "in_process_us", local.us, "added_us", ours.us - local.us));
    return true;
}

static bool make_plans(bsk_client *client, struct trial *trial, struct error *error) {
    const bsk_gemm *given = &trial->job.job;
    bsk_gemm packed = bsk_gemm_job((bsk_weight){0}, given->x, given->y);
    bsk_weight_spec spec = bsk_dense_spec(given->w);
    bool ok =
        succeeded(bsk_weight_create(client, &spec, &packed.weight), error) &&
        succeeded(bsk_plan_create(client, (const bsk_job *[]){&given->job}, 1, &trial->plans[0]),
                  error) &&
        succeeded(bsk_plan_create(client, (const bsk_job *[]){&packed.job}, 1, &trial->plans[1]),
                  error);
    bsk_weight_close(client, packed.weight);
    return ok;
}

/* Destroy it even on failure. */
static bool trial_create(const struct bench *bench, struct trial *trial, struct error *error) {
    const struct gemm_case tiny = {WEIGHT_IN_BUFFER, 16, 64, 64, .in = BSK_F16, .out = BSK_F16};
    *trial = (struct trial){bench};
    return gemm_problem_create(bench->target, &tiny, 1, &trial->job, error) &&
           gemm_problem_create(bench->target, &tiny, 2, &trial->own, error) &&
           make_plans(bench->target.client, trial, error);
}

static void trial_destroy(struct trial *trial) {
    for (size_t i = 0; i < COUNT_OF(trial->plans); i++)
        bsk_plan_destroy(trial->bench->target.client, trial->plans[i]);
    gemm_problem_destroy(&trial->job);
    gemm_problem_destroy(&trial->own);
}

static bool run(struct bench *bench, json_t *rows, struct error *error) {
    struct trial trial;
    bool ok = trial_create(bench, &trial, error);
    for (size_t i = 0; ok && i < COUNT_OF(ways); i++) {
        report_progress(i, COUNT_OF(ways));
        ok = measure(&trial, &ways[i], rows, error);
        if (ok)
            report_keep(rows);
    }
    trial_destroy(&trial);
    return ok;
}

bool handoff_measure(const struct bench *bench, double *us, struct error *error) {
    const struct way *way = ways;
    while (way->means != (bench->peers ? BY_STREAM : BY_CPU))
        way++;
    json_t *rows = json_array();
    struct trial trial;
    bool ok = trial_create(bench, &trial, error) && measure(&trial, way, rows, error);
    trial_destroy(&trial);
    *us = json_number(json_array_get(rows, 0), bench->peers ? "added_us" : "round_us");
    json_decref(rows);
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
