#include "client/bskctl/bench/timing.h"

#include <stdlib.h>

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

struct timing timing_of(double *seconds, size_t count) {
    qsort(seconds, count, sizeof *seconds, ascending);
    double median = seconds[count / 2];
    double range = seconds[count - 1 - count / 10] - seconds[count / 10];
    return (struct timing){median * 1e6, median > 0 ? range / median : 0,
                           seconds[count - 1 - count / 100] * 1e6, seconds[count - 1] * 1e6};
}

bool time_in_daemon(const struct bench *bench, const bsk_job *job, struct timing *timing,
                    struct error *error) {
    const bsk_job *jobs[2 * MOST_REPEATS];
    double seconds[2 * MOST_REPEATS];
    size_t repeats = (size_t)bench->settings.repeats;
    size_t count = 0;
    for (size_t i = 0; i < repeats; i++) {
        if (!bench->on_cpu)
            jobs[count++] = &bench->l2_flush.job;
        jobs[count++] = job;
    }
    bsk_client *client = bench->target.client;
    bsk_submit_options options = {sizeof options, seconds};
    bsk_ticket ticket;
    clock_sleep(bench->rest_ns);
    if (!succeeded(bsk_submit(client, jobs, count, &options, &ticket), error) ||
        !succeeded(bsk_wait(client, ticket, BSK_FOREVER), error))
        return false;
    for (size_t i = 0, kept = 0; i < count; i++)
        if (jobs[i] == job)
            seconds[kept++] = seconds[i];
    *timing = timing_of(seconds, repeats);
    return true;
}

bool time_on_host(struct action action, size_t rounds, int64_t pause_ns, struct timing *timing,
                  struct error *error) {
    struct random random = {0}; /* or the rounds could synchronise with another client */
    double *seconds = calloc(rounds, sizeof *seconds);
    bool ok = seconds ? action.run(action.context, error) : fail_no_memory(error); /* to warm up */
    for (size_t i = 0; ok && i < rounds; i++) {
        if (pause_ns)
            clock_sleep(pause_ns / 2 + random_below(&random, pause_ns));
        int64_t start = clock_now();
        ok = action.run(action.context, error);
        seconds[i] = (double)(clock_now() - start) / SECOND;
    }
    if (ok)
        *timing = timing_of(seconds, rounds);
    free(seconds);
    return ok;
}

struct round_trip {
    bsk_client *client;
    const bsk_job *job; /* or NULL, for... */
    bsk_plan plan;
};

static bool run_round_trip(const void *context, struct error *error) {
    const struct round_trip *trip = context;
    return succeeded(trip->job ? bsk_run(trip->client, trip->job)
                               : bsk_plan_run(trip->client, trip->plan),
                     error);
}

bool time_plan(const struct bench *bench, bsk_plan plan, size_t rounds, int64_t pause_ns,
               struct timing *timing, struct error *error) {
    struct round_trip trip = {bench->target.client, NULL, plan};
    return time_on_host((struct action){run_round_trip, &trip}, rounds, pause_ns, timing, error);
}

bool time_as_client(const struct bench *bench, const bsk_job *job, size_t rounds, int64_t pause_ns,
                    struct timing *timing, struct error *error) {
    struct round_trip trip = {bench->target.client, job};
    clock_sleep(bench->rest_ns);
    return time_on_host((struct action){run_round_trip, &trip}, rounds, pause_ns, timing, error);
}
