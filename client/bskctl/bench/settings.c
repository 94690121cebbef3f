#include "client/bskctl/bench/settings.h"

#include "base/tensor.h"
#include "verify/mla_formats.h"

#include <stdio.h>

enum { USUAL_REPEATS = 21 };

const char *const cache_names[] = {[CACHE_JOINED] = "16-bit",
                                   [CACHE_APART] = "16-bit-apart",
                                   [CACHE_FP8] = "fp8",
                                   [CACHE_NVFP4] = "nvfp4",
                                   NULL};

bool settings_read(const struct options *options, struct settings *settings, struct error *error) {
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

bool settings_choose(const struct options *options, enum option_id id, const char *const *names,
                     int *choice, struct error *error) {
    char list[256] = "";
    if (option_choice(options, id, names, choice, error))
        return true;
    for (size_t i = 0; names[i]; i++)
        snprintf(list + strlen(list), sizeof list - strlen(list), " %s", names[i]);
    struct error refusal = *error;
    return fail(error, WRONG_USAGE, "%s; it takes one of:%s", refusal.text, list);
}
