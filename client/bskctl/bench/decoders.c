#include "client/bskctl/bench/decoders.h"

#include "client/bskctl/bench/peers.h"
#include "client/bskctl/daemon.h"

#include <pthread.h>
#include <unistd.h>

enum { DECODERS = 8, TOKENS = 8 };

struct name {
    char text[40];
};

static struct name weight_name(pid_t benchmark) {
    struct name name;
    snprintf(name.text, sizeof name.text, "bskctl-bench-%d", benchmark);
    return name;
}

/* Every process makes the same one, and takes its own tokens. */
static bool make_problem(const struct bench *bench, struct gemm_problem *problem,
                         struct error *error) {
    int64_t shrink = bench->small ? 128 : 1;
    const struct gemm_case shape = {WEIGHT_IN_BUFFER, (int64_t)DECODERS * TOKENS,
                                    28672 / shrink,   8192 / shrink,
                                    .in = BSK_BF16,   .out = BSK_BF16};
    return gemm_problem_create(bench->target, &shape, 1, problem, error);
}

/* ---- In a neighbour ---- */

static bool make_plan(bsk_client *client, bsk_gemm job, bsk_plan *plan, struct error *error) {
    job.w = (bsk_tensor){0};
    job.flags = BSK_GEMM_STARTS_STEP;
    return succeeded(bsk_weight_open(client, weight_name(getppid()).text, &job.weight), error) &&
           succeeded(bsk_plan_create(client, (const bsk_job *[]){&job.job}, 1, plan), error);
}

bool decoder_run(const struct bench *bench, bool own_cublas, int index, struct error *error) {
    bsk_client *client = bench->target.client;
    struct gemm_problem all;
    bsk_plan plan = {0};
    bool ok = make_problem(bench, &all, error);
    if (ok) {
        struct gemm_problem mine =
            gemm_problem_tokens(&all, (int64_t)(index % DECODERS) * TOKENS, TOKENS);
        ok = own_cublas || make_plan(client, mine.job, &plan, error);
        for (int64_t jobs = 0; ok && (!jobs || neighbour_report_progress((double)jobs)); jobs++)
            ok = own_cublas ? bench->peers->launch_and_wait(&mine.job, error)
                            : succeeded(bsk_plan_run(client, plan), error);
        ok = ok && gemm_problem_check(&mine, TOKENS, error);
    }
    bsk_plan_destroy(client, plan);
    gemm_problem_destroy(&all);
    return ok;
}

/* ---- In the benchmark ---- */

/* The connection that has named the decoders' weight, while it has that name. */
static bsk_client *publisher;
static pthread_mutex_t publisher_lock = PTHREAD_MUTEX_INITIALIZER;

static bool publish(bsk_client *client, bsk_weight weight, struct error *error) {
    pthread_mutex_lock(&publisher_lock);
    bool ok = succeeded(bsk_weight_publish(client, weight, weight_name(getpid()).text, 0), error);
    publisher = ok ? client : NULL;
    pthread_mutex_unlock(&publisher_lock);
    return ok;
}

void decoders_unload(void) {
    pthread_mutex_lock(&publisher_lock);
    if (publisher)
        bsk_weight_unload(publisher, weight_name(getpid()).text);
    publisher = NULL;
    pthread_mutex_unlock(&publisher_lock);
}

struct reading {
    double jobs[DECODERS], seconds[DECODERS];
    double launches, launched_jobs;
};

static bool take_reading(const struct bench *bench, const struct neighbour *decoders,
                         struct reading *reading, struct error *error) {
    json_t *device;
    for (int i = 0; i < DECODERS; i++) {
        if (!neighbour_get_progress(&decoders[i], &reading->jobs[i], error))
            return false;
        reading->seconds[i] = (double)clock_now() / SECOND;
    }
    if (!daemon_device(bench->target.client, &device, error))
        return false;
    reading->launches = json_number(device, "launches");
    reading->launched_jobs = json_number(device, "launched_jobs");
    json_decref(device);
    return true;
}

static json_t *row_of(enum role role, const struct reading *before, const struct reading *after) {
    double rate = 0;
    for (int i = 0; i < DECODERS; i++)
        rate += (after->jobs[i] - before->jobs[i]) / (after->seconds[i] - before->seconds[i]);
    json_t *row = json_pack("{ss sf sf}", "case",
                            role == ROLE_DECODER ? "eight decoders on one weight"
                                                 : "the same, each with cuBLAS",
                            "jobs_a_second", rate, "round_us", 1e6 * DECODERS / rate);
    if (role == ROLE_DECODER)
        json_object_set_new(row, "jobs_a_launch",
                            json_real((after->launched_jobs - before->launched_jobs) /
                                      (after->launches - before->launches)));
    return row;
}

static bool measure(const struct bench *bench, enum role role, json_t *rows, struct error *error) {
    struct neighbour decoders[DECODERS] = {0};
    struct reading before;
    struct reading after;
    bool ok = true;
    for (int i = 0; ok && i < DECODERS; i++)
        ok = neighbour_spawn(bench, role, i, &decoders[i], error);
    /* The first reading waits until all are at work. */
    ok = ok && take_reading(bench, decoders, &before, error) &&
         take_reading(bench, decoders, &before, error);
    if (ok)
        clock_sleep(bench->small ? SECOND / 4 : SECOND);
    ok = ok && take_reading(bench, decoders, &after, error);
    if (ok)
        json_array_append_new(rows, row_of(role, &before, &after));
    return neighbours_stop(decoders, DECODERS, ok, error);
}

bool decoders_measure(const struct bench *bench, json_t *rows, struct error *error) {
    bsk_client *client = bench->target.client;
    struct gemm_problem problem;
    bool ok = make_problem(bench, &problem, error);
    bsk_weight_spec spec = bsk_dense_spec(problem.w.host);
    ok = ok && succeeded(bsk_weight_create(client, &spec, &problem.job.weight), error) &&
         publish(client, problem.job.weight, error);
    gemm_problem_destroy(&problem);
    ok = ok && measure(bench, ROLE_DECODER, rows, error);
    decoders_unload();
    if (!ok || !bench->peers)
        return ok;
    json_t *ours = json_array_get(rows, json_array_size(rows) - 1);
    if (!measure(bench, ROLE_OWN_CUBLAS, rows, error))
        return false;
    const json_t *theirs = json_array_get(rows, json_array_size(rows) - 1);
    json_object_set_new(
        ours, "speedup",
        json_real(json_number(ours, "jobs_a_second") / json_number(theirs, "jobs_a_second")));
    return true;
}
