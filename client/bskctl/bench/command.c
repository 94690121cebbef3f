/* `bskctl bench`: reads its settings, prepares the device, and runs the suites. */
#include "client/bskctl/bench/comparison.h"
#include "client/bskctl/bench/decoders.h"
#include "client/bskctl/bench/prepare.h"
#include "client/bskctl/bench/report.h"
#include "client/bskctl/bench/suites.h"
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"

static const struct suite *const suites[] = {
    &bsr_suite,     &dense_suite,  &sparse24_suite, &nvfp4_suite, &mla_suite,      &handoff_suite,
    &tenants_suite, &layers_suite, &moe_suite,      &step_suite,  &scattered_suite};

static bool is_chosen(const struct options *options, const struct suite *suite) {
    for (int word = 1; word < options->word_count; word++)
        if (!strcmp(options->words[word], suite->name))
            return true;
    return options->word_count == 1 && !suite->only_if_named;
}

bool command_bench_check(const struct options *options, struct error *error) {
    uint64_t allowed = OPTION(SOCKET) | OPTION(JSON) | OPTION(DEVICE) | OPTION(REPEATS) |
                       OPTION(COMPARE) | OPTION(SMALL);
    for (size_t i = 0; i < COUNT_OF(suites); i++)
        allowed |= is_chosen(options, suites[i]) ? suites[i]->options : 0;
    for (int word = 1; word < options->word_count; word++) {
        bool known = false;
        for (size_t i = 0; i < COUNT_OF(suites); i++)
            known |= !strcmp(options->words[word], suites[i]->name);
        if (!known)
            return fail(error, WRONG_USAGE, "there is no suite \"%s\"", options->words[word]);
    }
    struct settings settings;
    if (!options_allow(options, allowed, error) || !settings_read(options, &settings, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(suites); i++)
        if (is_chosen(options, suites[i]) && suites[i]->check_options &&
            !suites[i]->check_options(options, error))
            return false;
    return !dtype_is_8_bit(settings.dtype) ||
           !(is_chosen(options, &nvfp4_suite) || is_chosen(options, &mla_suite) ||
             options->value[OPTION_SWEEP]) ||
           fail(error, WRONG_USAGE, "nvfp4, mla and --sweep take only a --dtype of f16 or bf16");
}

static bool run_suites(struct bench *bench, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(suites); i++) {
        const struct suite *suite = suites[i] == &bsr_suite && bench->options->value[OPTION_SWEEP]
                                        ? &sweep_suite
                                        : suites[i];
        if (!is_chosen(bench->options, suite))
            continue;
        json_t *rows = json_array();
        report_start_suite(suite);
        bool ok = suite->run(bench, rows, error);
        report_end_suite();
        json_decref(rows);
        if (!ok)
            return fail_within(error, "%s", suite->name);
    }
    return true;
}

/* `old` is a report to compare with, or NULL. */
static bool run_and_report(struct bench *bench, const json_t *old, struct error *error) {
    bool ok = bench_prepare(bench, error) && bench_prepare_l2_flush(bench, error) &&
              run_suites(bench, error);
    json_t *report = report_end(ok ? NULL : error->text);
    ok = ok && (!old || comparison_run(old, report, error));
    json_decref(report);
    bench_free_l2_flush(bench);
    return ok;
}

bool command_bench(bsk_client *client, const struct options *options, struct error *error) {
    struct bench bench = {.options = options, .target.client = client};
    json_t *device = NULL;
    json_t *old = NULL;
    bool ok = (!options->value[OPTION_COMPARE] ||
               comparison_read(options->value[OPTION_COMPARE], &old, error)) &&
              daemon_device(client, &device, error) && bench_query_device(&bench, error) &&
              report_start(&bench, device, decoders_unload, error) &&
              run_and_report(&bench, old, error);
    json_decref(old);
    json_decref(device);
    return ok;
}
