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

struct tuning {
    const char *name;
    bsk_weight weight;
    bsk_weight_info info;
    struct choices choices;
    char key[256];
};

static void show_progress(const struct tuning *tuning, size_t index, size_t candidate) {
    const struct choices *choices = &tuning->choices;
    size_t done = index * choices->candidate_count + candidate;
    size_t all = choices->class_count * choices->candidate_count;
    bool terminal = isatty(STDERR_FILENO);
    if (terminal || candidate == 0)
        fprintf(stderr, "%s%s: %zu%%%s", terminal ? "\r" : "", tuning->name, 100 * done / all,
                terminal && done < all ? "" : "\n");
}

/* Adds its figures to `row`. */
static bool measure_class(const struct bench *bench, struct tuning *tuning, size_t index,
                          json_t *row, struct error *error) {
    struct choices *choices = &tuning->choices;
    struct trial trial;
    double default_us = 0;
    json_t *times = json_object();
    bool ok =
        trial_create(bench, tuning->weight, &tuning->info, choices->tokens[index], &trial, error) &&
        trial_time(&trial, "", &default_us, error);
    double best_us = default_us;
    for (size_t i = 0; ok && i < choices->candidate_count; i++) {
        double us;
        show_progress(tuning, index, i);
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
static bool identify(const struct tuner *tuner, struct tuning *tuning, struct error *error) {
    const struct bench *bench = &tuner->bench;
    const bsk_weight_info *info = &tuning->info;
    json_t *weight;
    if (!succeeded(bsk_weight_open(bench->target.client, tuning->name, &tuning->weight), error) ||
        !succeeded(bsk_weight_get_info(bench->target.client, tuning->weight, &tuning->info),
                   error) ||
        !choices_get(bench->target.client, tuning->weight, &tuning->choices, error) ||
        !daemon_weight(bench->target.client, tuning->weight, &weight, error))
        return false;
    int64_t elements = max64(info->batch * info->rows * info->cols, 1);
    int64_t stored = json_integer_value(json_object_get(weight, "stored_elements"));
    snprintf(tuning->key, sizeof tuning->key,
             "%s, %s kernels, bsk %s: %" PRId64 "x%" PRId64 "x%" PRId64 " %s, %s, %" PRId64 "%%",
             bench->info.device_name, json_text(tuner->device, "kernels"), bench->info.version,
             info->batch, info->rows, info->cols, dtype_name(info->dtype),
             json_text(weight, "form"), (100 * stored / elements + 1) / 2 * 2);
    json_decref(weight);
    return true;
}

static bool tune(struct tuner *tuner, struct tuning *tuning, struct error *error) {
    struct bench *bench = &tuner->bench;
    struct choices *choices = &tuning->choices;
    /* This changes nothing, but a user who may not tune it hears so at once. */
    if (!identify(tuner, tuning, error) ||
        !choices_set(bench->target.client, tuning->weight, choices, true, error))
        return false;
    memset(choices->chosen, 0, sizeof choices->chosen);
    bool stale =
        bench->options->value[OPTION_AGAIN] && !json_object_get(tuner->measured, tuning->key);
    bool recalled = !stale && cache_recall(&tuner->cache, tuning->key, choices);
    if (!recalled && !bench_prepare_l2_flush(bench, error))
        return false;
    for (size_t index = 0; index < choices->class_count; index++) {
        json_t *row = json_pack("{ss sI sb}", "name", tuning->name, "tokens",
                                (json_int_t)choices->tokens[index], "cached", recalled);
        json_array_append_new(tuner->rows, row);
        if (!recalled && trial_bytes(&tuning->info, choices->tokens[index]) <= MOST_TRIAL_BYTES &&
            !measure_class(bench, tuning, index, row, error))
            return false;
        json_object_set_new(
            row, "kernel",
            json_string(*choices->chosen[index] ? choices->chosen[index] : "default"));
    }
    if (!recalled) {
        show_progress(tuning, choices->class_count, 0);
        if (cache_keep(&tuner->cache, tuning->key, choices, error))
            json_object_set_new(tuner->measured, tuning->key, json_true());
        else
            print_note("bskctl: %s, so the results are not kept", error->text);
    }
    return choices_set(bench->target.client, tuning->weight, choices, true, error);
}

/* NAME, and each NAME/... */
static bool tune_model(struct tuner *tuner, const char *name, struct error *error) {
    bsk_client *client = tuner->bench.target.client;
    json_t *names;
    if (!daemon_model_names(client, name, &names, error))
        return false;
    if (!json_array_size(names)) /* the daemon is to say why there is none */
        json_array_append_new(names, json_string_nocheck(name));
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        struct tuning tuning = {json_string_value(json_array_get(names, i)),
                                .info.size = sizeof tuning.info};
        ok = tune(tuner, &tuning, error);
        if (tuning.weight.id)
            bsk_weight_close(client, tuning.weight);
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
    struct memory_target low_priority;
    if (!cache_locate(options->value[OPTION_CACHE], &tuner.cache, error) ||
        !bench_query_device(&tuner.bench, error) ||
        !bench_connect(&tuner.bench, BSK_PRIORITY_LOW, 1, &low_priority, error))
        return false;
    tuner.bench.target = low_priority;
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
    bench_free_l2_flush(&tuner.bench);
    bsk_disconnect(low_priority.client);
    return ok;
}
