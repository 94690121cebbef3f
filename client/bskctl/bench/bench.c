/* `bskctl bench`: reads its settings, prepares the device, and runs the suites. */
#include "client/bskctl/bench/comparison.h"
#include "client/bskctl/bench/decoders.h"
#include "client/bskctl/bench/peers.h"
#include "client/bskctl/bench/report.h"
#include "client/bskctl/commands.h"
#include "client/bskctl/daemon.h"

enum { USUAL_REPEATS = 21 };

static const struct suite *const suites[] = {&bsr_suite,    &dense_suite, &sparse24_suite,
                                             &nvfp4_suite,  &mla_suite,   &handoff_suite,
                                             &tenants_suite};

static bool is_chosen(const struct options *options, const struct suite *suite) {
    for (int word = 1; word < options->word_count; word++)
        if (!strcmp(options->words[word], suite->name))
            return true;
    return options->word_count == 1;
}

static bool read_settings(const struct options *options, struct settings *settings,
                          struct error *error) {
    const char *const *given = options->value;

    *settings = (struct settings){
        .repeats = USUAL_REPEATS,
        .density = -1,
        .power_law = given[OPTION_POWER_LAW] != NULL,
        .cache = -1,
    };
    if (!option_sizes(options, OPTION_REPEATS, 1, MOST_REPEATS, &settings->repeats, error) ||
        !option_sizes(options, OPTION_SHAPE, 3, GEMM_MAX_LENGTH, settings->shape, error) ||
        !option_sizes(options, OPTION_BLOCK, 2, GEMM_MAX_LENGTH, settings->block, error) ||
        !option_sizes(options, OPTION_BATCH, 1, GEMM_MAX_LENGTH, &settings->batch, error) ||
        !option_sizes(options, OPTION_HEADS, 1, GEMM_MAX_LENGTH, &settings->heads, error) ||
        !option_sizes(options, OPTION_TOKENS, 1, GEMM_MAX_LENGTH, &settings->tokens, error) ||
        !option_sizes(options, OPTION_CONTEXT, 1, GEMM_MAX_LENGTH, &settings->context, error) ||
        !option_choice(options, OPTION_CACHE, cache_names, &settings->cache, error) ||
        !option_share(options, OPTION_DENSITY, &settings->density, error) ||
        !option_dtype(options, &settings->dtype, error))
        return false;
    return settings->dtype != BSK_NVFP4 ||
           fail(error, WRONG_USAGE, "--dtype is that of x here; nvfp4 has a suite of its own");
}

bool command_bench_check(const struct options *options, struct error *error) {
    unsigned allowed = OPTION(SOCKET) | OPTION(JSON) | OPTION(DEVICE) | OPTION(REPEATS) |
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
    if (!options_allow(options, allowed, error) || !read_settings(options, &settings, error))
        return false;
    return !dtype_is_8_bit(settings.dtype) ||
           !(is_chosen(options, &nvfp4_suite) || is_chosen(options, &mla_suite) ||
             options->value[OPTION_SWEEP]) ||
           fail(error, WRONG_USAGE, "nvfp4, mla and --sweep take only a --dtype of f16 or bf16");
}

/* One token against a weight of 256 MiB. Reading, unlike writing, leaves no dirty lines in L2. */
bool bench_prepare_flush(struct bench *bench, struct error *error) {
    int64_t features = 16384 / bench_shrink(bench);
    int64_t depth = features / 2;
    const int64_t shapes[][2] = {{features, depth}, {1, depth}, {1, features}};
    struct mirror *ballast = bench->ballast;
    struct random random = {0};
    if (bench->on_cpu || ballast->bytes)
        return true;
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        if (!mirror_create(bench->venue, BSK_BF16, 2, shapes[i], (struct placement){0}, &ballast[i],
                           error))
            return false;
        mirror_randomise(&ballast[i], &random);
        if (!mirror_upload(&ballast[i], error))
            return false;
    }
    bench->flush = bsk_gemm_job((bsk_weight){0}, ballast[1].shared, ballast[2].shared);
    bench->flush.w = ballast[0].shared;
    return succeeded(bsk_run(bench->venue.client, &bench->flush.job), error);
}

void bench_drop_flush(struct bench *bench) {
    for (size_t i = 0; i < COUNT_OF(bench->ballast); i++)
        mirror_destroy(&bench->ballast[i]);
}

bool bench_meet_device(struct bench *bench, struct error *error) {
    bench->info.size = sizeof bench->info;
    if (!succeeded(bsk_get_info(bench->venue.client, &bench->info), error))
        return false;
    bench->venue.memory = bench->info.memory;
    bench->on_cpu = bench->info.memory == BSK_MEMORY_HOST;
    bench->small = bench->on_cpu || bench->options->value[OPTION_SMALL];
    bench->rest_ns = bench->small ? 0 : REST_NS;
    return true;
}

bool bench_connect(const struct bench *bench, bsk_priority priority, uint32_t share,
                   struct venue *venue, struct error *error) {
    bsk_connect_options options = {sizeof options,     bench->options->value[OPTION_SOCKET],
                                   bench->info.device, "bskctl",
                                   priority,           share};
    *venue = bench->venue;
    return succeeded(bsk_connect(&options, &venue->client), error);
}

bool bench_prepare(struct bench *bench, struct error *error) {
    if (!read_settings(bench->options, &bench->settings, error) || !bench_meet_device(bench, error))
        return false;
#ifdef BSK_CUDA
    if (!bench->on_cpu && !peers_start(bench->info.device, &bench->peers, error))
        return false;
#endif
    return true;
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
    bool ok = bench_prepare(bench, error) && bench_prepare_flush(bench, error) &&
              run_suites(bench, error);
    json_t *report = report_end(ok ? NULL : error->text);
    ok = ok && (!old || comparison_run(old, report, error));
    json_decref(report);
    bench_drop_flush(bench);
    return ok;
}

bool command_bench(bsk_client *client, const struct options *options, struct error *error) {
    struct bench bench = {.options = options, .venue.client = client};
    json_t *device = NULL;
    json_t *old = NULL;
    bool ok = (!options->value[OPTION_COMPARE] ||
               comparison_read(options->value[OPTION_COMPARE], &old, error)) &&
              daemon_device(client, &device, error) && bench_meet_device(&bench, error) &&
              report_start(&bench, device, decoders_unload, error) &&
              run_and_report(&bench, old, error);
    json_decref(old);
    json_decref(device);
    return ok;
}
