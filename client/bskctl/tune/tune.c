/* `bskctl tune`: finds each weight's fastest kernels, or recalls them, and gives them to the
 * daemon. */
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"
#include "client/bskctl/tune/cache.h"
#include "client/bskctl/tune/trial.h"

#include <inttypes.h>
#include <unistd.h>

enum { TUNING_REPEATS = 9 };

static const double MOST_TRIAL_BYTES = 1 << 30;
static const double WORTH_A_CHANGE = 0.98; /* of the default's time */

struct tuner {
    struct bench bench;
    struct cache cache;
    json_t *device, *rows;
    json_t *measured; /* the keys that this run has measured, which --again takes from the cache */
};

struct subject {
    const char *name;
    bsk_weight weight;
    bsk_weight_info info;
    struct choices choices;
    char key[256];
};

static void show_progress(const struct subject *subject, size_t index, size_t candidate) {
    const struct choices *choices = &subject->choices;
    size_t done = index * choices->candidate_count + candidate;
    size_t all = choices->class_count * choices->candidate_count;
    bool terminal = isatty(STDERR_FILENO);
    if (terminal || candidate == 0)
        fprintf(stderr, "%s%s: %zu%%%s", terminal ? "\r" : "", subject->name, 100 * done / all,
                terminal && done < all ? "" : "\n");
}

/* Adds its figures to `row`. */
static bool measure_class(const struct bench *bench, struct subject *subject, size_t index,
                          json_t *row, struct error *error) {
    struct choices *choices = &subject->choices;
    struct trial trial;
    double default_us = 0;
    json_t *times = json_object();
    bool ok = trial_create(bench, subject->weight, &subject->info, choices->tokens[index], &trial,
                           error) &&
              trial_time(&trial, "", &default_us, error);
    double best_us = default_us;
    for (size_t i = 0; ok && i < choices->candidate_count; i++) {
        double us;
        show_progress(subject, index, i);
        ok = trial_time(&trial, choices->candidates[i], &us, error);
        json_object_set_new(times, choices->candidates[i], json_real(us));
        if (us < best_us && us < default_us * WORTH_A_CHANGE) {
            best_us = us;
            memcpy(choices->chosen[index], choices->candidates[i], CHOICE_BYTES);
        }
    }
    json_object_update_new(row, json_pack("{sf sf so}", "kernel_us", best_us, "default_us",
                                          default_us, "candidates_us", times));
    trial_destroy(&trial);
    return ok;
}

/* Weights of one shape and form, whose densities round to the same 2%, share their results. */
static bool identify(const struct tuner *tuner, struct subject *subject, struct error *error) {
    const struct bench *bench = &tuner->bench;
    const bsk_weight_info *info = &subject->info;
    json_t *weight;
    if (!succeeded(bsk_weight_open(bench->venue.client, subject->name, &subject->weight), error) ||
        !succeeded(bsk_weight_get_info(bench->venue.client, subject->weight, &subject->info),
                   error) ||
        !choices_get(bench->venue.client, subject->weight, &subject->choices, error) ||
        !daemon_weight(bench->venue.client, subject->weight, &weight, error))
        return false;
    int64_t elements = max64(info->batch * info->rows * info->cols, 1);
    int64_t stored = json_integer_value(json_object_get(weight, "stored_elements"));
    snprintf(subject->key, sizeof subject->key,
             "%s, %s kernels, bsk %s: %" PRId64 "x%" PRId64 "x%" PRId64 " %s, %s, %" PRId64 "%%",
             bench->info.device_name, json_text(tuner->device, "kernels"), bench->info.version,
             info->batch, info->rows, info->cols, dtype_name(info->dtype),
             json_text(weight, "form"), (100 * stored / elements + 1) / 2 * 2);
    json_decref(weight);
    return true;
}

static bool tune(struct tuner *tuner, struct subject *subject, struct error *error) {
    struct bench *bench = &tuner->bench;
    struct choices *choices = &subject->choices;
    /* This changes nothing, but a user who may not tune it hears so at once. */
    if (!identify(tuner, subject, error) ||
        !choices_set(bench->venue.client, subject->weight, choices, true, error))
        return false;
    memset(choices->chosen, 0, sizeof choices->chosen);
    bool stale =
        bench->options->value[OPTION_AGAIN] && !json_object_get(tuner->measured, subject->key);
    bool recalled = !stale && cache_recall(&tuner->cache, subject->key, choices);
    if (!recalled && !bench_prepare_flush(bench, error))
        return false;
    for (size_t index = 0; index < choices->class_count; index++) {
        json_t *row = json_pack("{ss sI sb}", "name", subject->name, "tokens",
                                (json_int_t)choices->tokens[index], "cached", recalled);
        json_array_append_new(tuner->rows, row);
        if (!recalled && trial_bytes(&subject->info, choices->tokens[index]) <= MOST_TRIAL_BYTES &&
            !measure_class(bench, subject, index, row, error))
            return false;
        json_object_set_new(
            row, "kernel",
            json_string(*choices->chosen[index] ? choices->chosen[index] : "default"));
    }
    if (!recalled) {
        show_progress(subject, choices->class_count, 0);
        if (cache_keep(&tuner->cache, subject->key, choices, error))
            json_object_set_new(tuner->measured, subject->key, json_true());
        else
            print_note("bskctl: %s, so the results are not kept", error->text);
    }
    return choices_set(bench->venue.client, subject->weight, choices, true, error);
}

/* NAME, and each NAME/... */
static bool tune_model(struct tuner *tuner, const char *name, struct error *error) {
    bsk_client *client = tuner->bench.venue.client;
    json_t *names;
    if (!daemon_model_names(client, name, &names, error))
        return false;
    if (!json_array_size(names)) /* the daemon is to say why there is none */
        json_array_append_new(names, json_string_nocheck(name));
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        struct subject subject = {json_string_value(json_array_get(names, i)),
                                  .info.size = sizeof subject.info};
        ok = tune(tuner, &subject, error);
        if (subject.weight.id)
            bsk_weight_close(client, subject.weight);
    }
    json_decref(names);
    return ok;
}

bool command_tune(bsk_client *client, const struct options *options, struct error *error) {
    static const struct column columns[] = {
        {"NAME", "name", CELL_TEXT},
        {"TOKENS", "tokens", CELL_COUNT},
        {"KERNEL", "kernel", CELL_TEXT},
        {"us", "kernel_us", CELL_TENTHS},
        {"DEFAULT us", "default_us", CELL_TENTHS},
        {"CACHED", "cached", CELL_TEXT},
        {0},
    };
    struct tuner tuner = {{options, {TUNING_REPEATS}, {client}}};
    struct venue patient;
    if (!cache_locate(options->value[OPTION_CACHE], &tuner.cache, error) ||
        !bench_meet_device(&tuner.bench, error) ||
        !bench_connect(&tuner.bench, BSK_PRIORITY_LOW, 1, &patient, error))
        return false;
    tuner.bench.venue = patient;
    tuner.bench.rest_ns /= 10;
    tuner.rows = json_array();
    tuner.measured = json_object();
    bool ok = daemon_device(client, &tuner.device, error);
    for (int word = 1; ok && word < options->word_count; word++)
        ok = tune_model(&tuner, options->words[word], error);
    if (ok)
        print_list(options->value[OPTION_JSON], "tuned", columns, json_incref(tuner.rows));
    json_decref(tuner.rows);
    json_decref(tuner.measured);
    json_decref(tuner.device);
    bench_drop_flush(&tuner.bench);
    bsk_disconnect(patient.client);
    return ok;
}
