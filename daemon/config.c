#include "daemon/config.h"

#include "base/macros.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

static const struct {
    const char *name;
    uint64_t fallback;
} quotas[QUOTA_COUNT] = {
    [QUOTA_CONNECTIONS] = {"connections", 1024},
    [QUOTA_BUFFERS] = {"buffers", 16384},
    [QUOTA_HOST_MEMORY] = {"host_memory", 0}, /* half of the host's */
    [QUOTA_WEIGHTS] = {"weights", 1 << 17},
    [QUOTA_WEIGHT_HANDLES] = {"weight_handles", 1 << 20},
    [QUOTA_WEIGHT_MEMORY] = {"weight_memory", UINT64_C(4) << 40},
    [QUOTA_QUEUED_JOBS] = {"queued_jobs", 65536},
    [QUOTA_PENDING_LOADS] = {"pending_loads", 1024},
};

static const struct setting {
    const char *name;
    size_t offset;
    int base;
    uint64_t fallback, most;
} settings[] = {
    {"socket_mode", offsetof(struct config, socket_mode), 8, 0660, 0777},
    {"max_connections", offsetof(struct config, max_connections), 10, 4096, 1 << 20},
    {"hello_timeout_ms", offsetof(struct config, hello_timeout_ms), 10, 10000, 3600000},
    {"spin_us", offsetof(struct config, spin_us), 10, 1000, 1000000},
};

const char *quota_name(enum quota quota) {
    return quotas[quota].name;
}

static uint64_t *field(struct config *config, const struct setting *setting) {
    return (uint64_t *)((char *)config + setting->offset);
}

/* A whole number, perhaps followed by K, M, G or T for a power of 1024. */
static bool parse_number(const char *text, int base, uint64_t most, uint64_t *number,
                         struct error *error) {
    static const char suffixes[] = "KMGT";
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, base);
    const char *suffix = *end ? strchr(suffixes, toupper((unsigned char)*end)) : NULL;
    int shift = suffix ? 10 * (int)(suffix - suffixes + 1) : 0;
    if (!isdigit((unsigned char)*text) || end[suffix ? 1 : 0])
        return fail(error, BSK_INVALID, "\"%s\" is not %s", text,
                    base == 8 ? "an octal number" : "a whole number, such as 4096 or 16G");
    if (errno || value > most >> shift)
        return fail(error, BSK_INVALID,
                    base == 8 ? "%s is over the limit of %#" PRIo64
                              : "%s is over the limit of %" PRIu64,
                    text, most);
    *number = value << shift;
    return true;
}

static bool apply(struct config *config, const char *section, const char *key, const char *value,
                  struct error *error) {
    if (!strcasecmp(section, "daemon")) {
        for (const struct setting *s = settings; s < settings + COUNT_OF(settings); s++)
            if (!strcasecmp(key, s->name))
                return parse_number(value, s->base, s->most, field(config, s), error);
    } else if (!strcasecmp(section, "quota")) {
        for (int quota = 0; quota < QUOTA_COUNT; quota++)
            if (!strcasecmp(key, quotas[quota].name))
                return parse_number(value, 10, INT64_MAX, &config->quota[quota], error);
    } else {
        return fail(error, BSK_INVALID, "\"%s\" is in section [%s], not in [daemon] or [quota]",
                    key, section);
    }
    return fail(error, BSK_INVALID, "[%s] has no setting \"%s\"", section, key);
}

struct parse {
    struct config *config;
    struct error error;
};

static int on_line(void *context, const char *section, const char *key, const char *value) {
    struct parse *parse = context;
    return apply(parse->config, section, key, value, &parse->error);
}

bool config_load(const char *path, struct config *config, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        *field(config, &settings[i]) = settings[i].fallback;
    for (int quota = 0; quota < QUOTA_COUNT; quota++)
        config->quota[quota] = quotas[quota].fallback;
    config->quota[QUOTA_HOST_MEMORY] = (uint64_t)(sysconf(_SC_PHYS_PAGES) * getpagesize() / 2);
    if (!path)
        return true;

    struct parse parse = {.config = config};
    ini_allow_multiline = false; /* an indented line is a line of its own */
    ini_stop_on_first_error = true;
    int line = ini_parse(path, on_line, &parse);
    if (line < 0)
        return fail_errno(error, "cannot read %s", path);
    return !line || fail(error, BSK_INVALID, "%s, line %d: %s", path, line,
                         parse.error.code ? parse.error.text : "expected [section] or key = value");
}
