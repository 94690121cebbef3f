#include "client/bskctl/options.h"

#include "kernels/formats/format.h"
#include "kernels/formats/table.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

static const struct option known[OPTION_COUNT + 1] = {
    [OPTION_SOCKET] = {"socket", required_argument},
    [OPTION_JSON] = {"json", no_argument},
    [OPTION_DEVICE] = {"device", required_argument},
    [OPTION_SHAPE] = {"shape", required_argument},
    [OPTION_DENSITY] = {"density", required_argument},
    [OPTION_BLOCK] = {"block", required_argument},
    [OPTION_DTYPE] = {"dtype", required_argument},
    [OPTION_POWER_LAW] = {"power-law", no_argument},
    [OPTION_BATCH] = {"batch", required_argument},
    [OPTION_HEADS] = {"heads", required_argument},
    [OPTION_TOKENS] = {"tokens", required_argument},
    [OPTION_CONTEXT] = {"context", required_argument},
    [OPTION_CACHE] = {"cache", required_argument},
    [OPTION_KERNEL] = {"kernel", required_argument},
    [OPTION_SWEEP] = {"sweep", no_argument},
    [OPTION_FORMAT] = {"format", required_argument},
    [OPTION_MODEL] = {"model", required_argument},
    [OPTION_AGAIN] = {"again", no_argument},
    [OPTION_REPEATS] = {"repeats", required_argument},
    [OPTION_SMALL] = {"small", no_argument},
    [OPTION_TENSOR] = {"tensor", required_argument},
    [OPTION_GROUP_SIZE] = {"group-size", required_argument},
    [OPTION_ZERO_POINTS] = {"zero-points", no_argument},
    [OPTION_2_4] = {"2:4", no_argument},
    [OPTION_PRUNE] = {"prune", no_argument},
    [OPTION_SPARSE] = {"sparse", no_argument},
    [OPTION_DENSE] = {"dense", no_argument},
    [OPTION_FUSE] = {"fuse", no_argument},
    [OPTION_STACK_EXPERTS] = {"stack-experts", no_argument},
    [OPTION_MLA] = {"mla", no_argument},
    [OPTION_KEEP] = {"keep", required_argument},
    [OPTION_FILE] = {"file", required_argument},
    [OPTION_SHARED] = {"shared", no_argument},
    [OPTION_TRUST_USERS] = {"trust-users", no_argument},
    [OPTION_IF_CHANGED] = {"if-changed", no_argument},
    [OPTION_OUTPUT] = {"output", required_argument},
    [OPTION_COMPARE] = {"compare", required_argument},
    [OPTION_INTERVAL] = {"interval", required_argument},
    [OPTION_ONCE] = {"once", no_argument},
    [OPTION_HELP] = {"help", no_argument},
    [OPTION_VERSION] = {"version", no_argument},
};

bool options_parse(int argc, char **argv, struct options *options, struct error *error) {
    *options = (struct options){0};
    for (int result, id; (result = getopt_long(argc, argv, ":ho:", known, &id)) != -1;) {
        if (result == ':')
            return fail(error, WRONG_USAGE, "%s needs a value", argv[optind - 1]);
        if (result == '?' && optopt)
            return fail(error, WRONG_USAGE, "there is no option -%c", optopt);
        if (result == '?')
            return fail(error, WRONG_USAGE, "there is no option %s", argv[optind - 1]);
        id = result == 'h' ? OPTION_HELP : result == 'o' ? OPTION_OUTPUT : id;
        options->value[id] = optarg ? optarg : "";
        if (!(REPEATABLE_OPTIONS >> id & 1))
            continue;
        if (options->repeat_count == MOST_REPEATED_OPTIONS)
            return fail(error, WRONG_USAGE, "--keep and --file may be given %d times in all",
                        MOST_REPEATED_OPTIONS);
        options->repeats[options->repeat_count++] = (struct repeat){(enum option_id)id, optarg};
    }
    options->words = argv + optind;
    options->word_count = argc - optind;
    return true;
}

const char *option_name(enum option_id id) {
    return known[id].name;
}

uint64_t options_given(const struct options *options) {
    uint64_t given = 0;
    for (int id = 0; id < OPTION_COUNT; id++)
        given |= options->value[id] ? UINT64_C(1) << id : 0;
    return given;
}

bool options_allow(const struct options *options, uint64_t allowed, struct error *error) {
    uint64_t refused = options_given(options) & ~allowed;
    return !refused || fail(error, WRONG_USAGE, "--%s does not apply here",
                            known[__builtin_ctzll(refused)].name);
}

const char *option_next(const struct options *options, enum option_id id, int *place) {
    while (*place < options->repeat_count)
        if (options->repeats[(*place)++].id == id)
            return options->repeats[*place - 1].value;
    return NULL;
}

bool option_sizes(const struct options *options, enum option_id id, int count, int64_t most,
                  int64_t *sizes, struct error *error) {
    const char *text = options->value[id];
    for (int i = 0; text && i < count; i++) {
        char *end;
        sizes[i] = strtoll(text, &end, 10);
        bool serves_all = !*end && text == options->value[id];
        bool ends_well =
            serves_all || (i + 1 < count ? tolower((unsigned char)*end) == 'x' : !*end);
        if (!ends_well || sizes[i] < 1 || sizes[i] > most)
            return fail(error, WRONG_USAGE, "--%s takes %s from 1 to %" PRId64 ", not \"%s\"",
                        known[id].name, count > 1 ? "sizes joined by x, each" : "a number", most,
                        options->value[id]);
        text = serves_all ? text : end + 1;
    }
    return true;
}

bool option_share(const struct options *options, enum option_id id, double *share,
                  struct error *error) {
    const char *text = options->value[id];
    if (!text)
        return true;
    char *end;
    *share = strtod(text, &end);
    bool percent = !strcmp(end, "%");
    *share /= percent ? 100 : 1;
    return (end != text && (percent || !*end) && *share >= 0 && *share <= 1) ||
           fail(error, WRONG_USAGE, "--%s takes a share such as 0.22 or 22%%, not \"%s\"",
                known[id].name, text);
}

bool option_choice(const struct options *options, enum option_id id, const char *const *choices,
                   int *choice, struct error *error) {
    const char *text = options->value[id];
    for (int i = 0; text && choices[i]; i++) {
        if (!strcasecmp(text, choices[i])) {
            *choice = i;
            return true;
        }
    }
    return !text || fail(error, WRONG_USAGE, "--%s cannot be \"%s\"", known[id].name, text);
}

bool option_dtype(const struct options *options, bsk_dtype *dtype, struct error *error) {
#define NAME(name) #name,
    static const char *const names[] = {FORMATS(NAME) NULL};
#undef NAME
    int choice = -1;
    if (!option_choice(options, OPTION_DTYPE, names, &choice, error))
        return false;
    *dtype = choice < 0 ? *dtype : formats[choice]->dtype;
    return true;
}
