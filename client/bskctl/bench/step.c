/* `bench step`: clients that decode one model, each with one plan for a whole step. */
#include "client/bskctl/bench/report.h"
#include "client/bskctl/bench/step_check.h"
#include "client/bskctl/bench/suites.h"
#include "client/bskctl/bench/urgent.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MOST_CLIENTS = 16, WARM_STEPS = 16, TIMED_STEPS = 96, URGENT_ROUNDS = 800, SMALL_STEPS = 4 };

static const char *const format_names[] = {"dense", "sparse24", "int4", NULL};

static const struct step_case {
    int clients;
    bool has_urgent_client;
} cases[] = {{1}, {4}, {MOST_CLIENTS}, {MOST_CLIENTS, true}};

/* A client, and the thread that runs its steps. */
struct decoder {
    struct step_client client;
    pthread_t thread;
    atomic_int *unfinished;       /* the decoders that are still being timed */
    int64_t started_at, ended_at; /* the timed steps */
    double seconds[TIMED_STEPS];
    int32_t last_fed;
    struct error error;
};

static int timed_steps(const struct step_model *model) {
    return model->weights.bench->small ? SMALL_STEPS : TIMED_STEPS;
}

static bool run_step(struct decoder *decoder) {
    const struct step_client *client = &decoder->client;
    decoder->last_fed = *step_token(client);
    return succeeded(bsk_plan_run(client->target.client, client->plan), &decoder->error);
}

/* It goes on until all have been timed, so that each has had company throughout. */
static void *decode(void *argument) {
    struct decoder *decoder = argument;
    int steps = timed_steps(decoder->client.model);
    bool ok = true;
    for (int step = 0; ok && step < min64(WARM_STEPS, steps); step++)
        ok = run_step(decoder);
    decoder->started_at = decoder->ended_at = clock_now();
    for (int step = 0; ok && step < steps; step++) {
        int64_t before = decoder->ended_at;
        ok = run_step(decoder);
        decoder->ended_at = clock_now();
        decoder->seconds[step] = (double)(decoder->ended_at - before) / SECOND;
    }
    --*decoder->unfinished;
    while (ok && *decoder->unfinished)
        ok = run_step(decoder);
    return NULL;
}

static bool time_urgent(const struct urgent *urgent, json_t *row, struct error *error) {
    struct timing timing;
    if (!urgent_time(urgent, urgent->bench.small ? SMALL_STEPS : URGENT_ROUNDS, &timing, error))
        return false;
    json_object_update_new(
        row, json_pack("{sf sf}", "urgent_p50_us", timing.us, "urgent_p99_us", timing.p99_us));
    return true;
}

/* Meanwhile it times the urgent client, if there is one. */
static bool decode_together(const struct bench *bench, struct decoder *decoders, int count,
                            const struct urgent *urgent, json_t *row, struct error *error) {
    atomic_int unfinished = count + 1;
    if (!bench->small)
        clock_sleep(SECOND); /* until the daemon no longer expects the checks' jobs */
    int started = 0;
    for (; started < count; started++) {
        decoders[started].unfinished = &unfinished;
        if (pthread_create(&decoders[started].thread, NULL, decode, &decoders[started]))
            break;
    }
    bool ok = (started == count || fail(error, BSK_SYSTEM, "cannot start a thread")) &&
              (!urgent || time_urgent(urgent, row, error));
    unfinished -= count + 1 - started;
    for (int i = 0; i < started; i++) {
        pthread_join(decoders[i].thread, NULL);
        if (decoders[i].error.code) {
            *error = decoders[i].error;
            ok = false;
        }
    }
    return ok;
}

static double tokens_a_second(const struct decoder *decoders, int count, int steps) {
    int64_t start = NEVER;
    int64_t end = 0;
    for (int i = 0; i < count; i++) {
        start = min64(start, decoders[i].started_at);
        end = max64(end, decoders[i].ended_at);
    }
    return (double)(count * steps) * SECOND / (double)(end - start);
}

/* `alone` is the tokens a second of one client, or 0 until that is known. */
static bool measure_clients(const struct step_model *model, struct decoder *decoders,
                            struct step_case chosen, json_t *row, double *alone,
                            struct error *error) {
    enum { URGENT_SIDE = 256 };
    int count = chosen.clients;
    struct urgent urgent = {0};
    bool ok = (!chosen.has_urgent_client ||
               urgent_create(model->weights.bench, URGENT_SIDE, &urgent, error)) &&
              decode_together(model->weights.bench, decoders, count,
                              chosen.has_urgent_client ? &urgent : NULL, row, error);
    urgent_destroy(&urgent);
    if (!ok)
        return false;
    for (int i = 0; i < count; i++)
        if (!step_check(&decoders[i].client, decoders[i].last_fed, i == count - 1, error))
            return fail_within(error, "client %d of %d", i, count);
    struct timing timing = timing_of(decoders->seconds, (size_t)timed_steps(model));
    double rate = tokens_a_second(decoders, count, timed_steps(model));
    *alone = count == 1 ? rate : *alone;
    json_object_update_new(row, json_pack("{sf sf sf sf}", "round_us", timing.us, "spread",
                                          timing.spread, "tokens_a_second", rate, "over_one_client",
                                          rate / *alone));
    return true;
}

static bool measure_format(const struct step_model *model, const char *format, json_t *rows,
                           struct error *error) {
    struct decoder *decoders = calloc(MOST_CLIENTS, sizeof *decoders);
    if (!decoders)
        return fail_no_memory(error);
    double alone = 0;
    int made = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(cases); i++) {
        json_t *row = json_pack("{ss si sI sI}", "format", format, "clients", cases[i].clients,
                                "context", (json_int_t)model->shape.context, "weight_bytes",
                                (json_int_t)model->weights.weight_bytes);
        json_array_append_new(rows, row);
        if (cases[i].has_urgent_client)
            json_object_set_new(row, "case", json_string("with an urgent client"));
        for (; ok && made < cases[i].clients; made++)
            ok = step_client_create(model, (uint64_t)made, &decoders[made].client, error);
        ok = ok && measure_clients(model, decoders, cases[i], row, &alone, error);
        if (ok)
            report_keep(rows);
    }
    while (made--)
        step_client_destroy(&decoders[made].client);
    free(decoders);
    return ok || fail_within(error, "%s", format);
}

static bool run(struct bench *bench, json_t *rows, struct error *error) {
    const char *chosen = bench->options->value[OPTION_FORMAT];
    struct pools pools;
    bool ok = step_pools_create(bench, &pools, error);
    for (size_t i = 0; ok && format_names[i]; i++) {
        if (chosen && strcmp(chosen, format_names[i]) != 0)
            continue;
        struct step_model model;
        report_progress(chosen ? 0 : i, chosen ? 1 : COUNT_OF(format_names) - 1);
        ok = step_model_create(bench, &pools, layer_format_named(format_names[i]), &model, error) &&
             measure_format(&model, format_names[i], rows, error);
        step_model_destroy(&model);
    }
    pools_destroy(&pools);
    return ok;
}

static bool check_options(const struct options *options, struct error *error) {
    int format;
    return settings_choose(options, OPTION_FORMAT, format_names, &format, error);
}

static const struct column columns[] = {
    {"FORMAT", "format", CELL_TEXT},
    {"WEIGHTS", "weight_bytes", CELL_BYTES},
    {"CONTEXT", "context", CELL_COUNT},
    {"CLIENTS", "clients", CELL_COUNT},
    {"STEP us", "round_us", CELL_TENTHS},
    {"SPREAD", "spread", CELL_PERCENT},
    {"TOKENS/s", "tokens_a_second", CELL_COUNT},
    {"OVER ONE", "over_one_client", CELL_HUNDREDTHS},
    {"URGENT P50 us", "urgent_p50_us", CELL_COUNT},
    {"URGENT P99 us", "urgent_p99_us", CELL_COUNT},
    {0},
};

const struct suite step_suite = {
    "step",
    OPTION(FORMAT) | OPTION(CONTEXT),
    columns,
    run,
    "Each client decodes one sequence. The tokens a second are those of all clients together.\n"
    "URGENT is the time that a tiny job of high priority takes meanwhile.\n",
    check_options,
    .only_if_named = true};
