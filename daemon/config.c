#include "daemon/config.h"

#include "base/macros.h"
#include "daemon/log.h"
#include "proto/protocol.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define BOM "\xEF\xBB\xBF"
#define NO_BREAK_SPACE "\xC2\xA0"

enum form { NUMBER, OCTAL, PRIORITY, YES_OR_NO };

struct key {
    const char *name;
    uint64_t fallback;
    enum form form;
    uint64_t least, most; /* a most of 0 stands for INT64_MAX */
};

static const struct key rights[RIGHT_COUNT] = {
    [QUOTA_CONNECTIONS] = {"connections", 1024},
    [QUOTA_BUFFERS] = {"buffers", 1 << 17},
    [QUOTA_HOST_BUFFERS] = {"host_buffers", 8192},
    [QUOTA_HOST_MEMORY] = {"host_memory", 0}, /* half of the host's */
    [QUOTA_DEVICE_ADDRESSES] = {"device_addresses", UINT64_C(16) << 40},
    [QUOTA_WEIGHTS] = {"weights", 1 << 17},
    [QUOTA_WEIGHT_HANDLES] = {"weight_handles", 1 << 20},
    [QUOTA_WEIGHT_MEMORY] = {"weight_memory", UINT64_C(4) << 40},
    [QUOTA_PLANS] = {"plans", 1 << 17},
    [QUOTA_PLANNED_JOBS] = {"planned_jobs", 1 << 20},
    [QUOTA_DOORBELLS] = {"doorbells", 1 << 17},
    [QUOTA_QUEUED_JOBS] = {"queued_jobs", 65536},
    [QUOTA_PENDING_LOADS] = {"pending_loads", 1024},
    [RIGHT_PRIORITY] = {"max_priority", BSK_PRIORITY_HIGH, PRIORITY},
    [RIGHT_SHARE] = {"max_share", 100, NUMBER, 1, 10000},
    [RIGHT_DIRECT] = {"direct", true, YES_OR_NO},
    [RIGHT_ADMINISTRATOR] = {"administrator", false, YES_OR_NO},
};

static const struct setting {
    struct key key;
    size_t offset;
} settings[] = {
    {{"socket_mode", 0660, OCTAL, 0, 0777}, offsetof(struct config, socket_mode)},
    {{"max_connections", 4096, NUMBER, 1, 1 << 20}, offsetof(struct config, max_connections)},
    {{"hello_timeout_ms", 10000, NUMBER, 1, 3600000}, offsetof(struct config, hello_timeout_ms)},
    {{"spin_us", 1000, NUMBER, 0, 1000000}, offsetof(struct config, spin_us)},
    {{"doorbell_spin_us", 100000, NUMBER, 1000, 3600000000},
     offsetof(struct config, doorbell_spin_us)},
    {{"slice_us", 250, NUMBER, 1, 1000000}, offsetof(struct config, slice_us)},
    {{"cohort_step_wait_us", 25000, NUMBER, 0, 1000000},
     offsetof(struct config, cohort_step_wait_us)},
    {{"cohort_plan_wait_us", 20, NUMBER, 0, 1000000}, offsetof(struct config, cohort_plan_wait_us)},
};

const char *quota_name(enum quota quota) {
    return rights[quota].name;
}

static uint64_t *field(struct config *config, const struct setting *setting) {
    return (uint64_t *)((char *)config + setting->offset);
}

/* A whole number, perhaps followed by K, M, G or T for a power of 1024. */
static bool parse_number(const struct key *key, const char *text, uint64_t *number,
                         struct error *error) {
    static const char suffixes[] = "KMGT";
    int base = key->form == OCTAL ? 8 : 10;
    uint64_t most = key->most ? key->most : INT64_MAX;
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
    if (value << shift < key->least)
        return fail(error, BSK_INVALID, "%s must be at least %" PRIu64, key->name, key->least);
    *number = value << shift;
    return true;
}

static bool parse_priority(const struct key *key, const char *text, uint64_t *value,
                           struct error *error) {
    bsk_priority priority;
    if (!protocol_priority_named(text, &priority))
        return fail(error, BSK_INVALID, "%s is low, normal or high, not \"%s\"", key->name, text);
    *value = priority;
    return true;
}

static bool parse_value(const struct key *key, const char *text, uint64_t *value,
                        struct error *error) {
    if (key->form == PRIORITY)
        return parse_priority(key, text, value, error);
    if (key->form != YES_OR_NO)
        return parse_number(key, text, value, error);
    *value = !strcasecmp(text, "yes");
    return *value || !strcasecmp(text, "no") ||
           fail(error, BSK_INVALID, "%s is yes or no, not \"%s\"", key->name, text);
}

/* `name` is a user's name or number. */
static bool find_user(struct config *config, const char *name, struct config_user **user,
                      struct error *error) {
    static const struct key number = {"a user", .most = UINT32_MAX - 1};
    const struct passwd *entry = getpwnam(name);
    uint64_t uid = entry ? entry->pw_uid : 0;
    if (!entry && !parse_number(&number, name, &uid, error))
        return fail(error, BSK_INVALID, "there is no user \"%s\"", name);
    for (*user = config->users; *user < config->users + config->user_count; ++*user)
        if ((*user)->uid == uid)
            return true;
    if (config->user_count == CONFIG_MAX_USERS)
        return fail(error, BSK_LIMIT, "at most %d users can have a section", CONFIG_MAX_USERS);
    config->users[config->user_count++] = (struct config_user){.uid = (uid_t)uid};
    return true;
}

static bool apply(struct config *config, const char *section, const char *key, const char *value,
                  struct error *error) {
    struct config_user *user = NULL;
    char name[64];
    char extra;
    if (!strcasecmp(section, "daemon")) {
        for (const struct setting *s = settings; s < settings + COUNT_OF(settings); s++)
            if (!strcasecmp(key, s->key.name))
                return parse_value(&s->key, value, field(config, s), error);
    } else if (!strcasecmp(section, "quota")) {
        for (int right = 0; right < RIGHT_ADMINISTRATOR; right++)
            if (!strcasecmp(key, rights[right].name))
                return parse_value(&rights[right], value, &config->rights[right], error);
    } else if (!strncasecmp(section, "user ", 5) &&
               sscanf(section + 5, "%63s %c", name, &extra) == 1) {
        if (!find_user(config, name, &user, error))
            return false;
        for (int right = 0; right < RIGHT_COUNT; right++)
            if (!strcasecmp(key, rights[right].name))
                return (user->given[right] =
                            parse_value(&rights[right], value, &user->rights[right], error));
    } else {
        return fail(error, BSK_INVALID,
                    "\"%s\" is in section [%s], not in [daemon], [quota] or [user NAME]", key,
                    section);
    }
    return fail(error, BSK_INVALID, "[%s] has no setting \"%s\"", section, key);
}

struct parse {
    struct config *config;
    const char *path;
    FILE *file;
    int line; /* the last that was read */
    struct error error;
};

/* Gives '\n' for each of LF, CRLF and CR. */
static int read_character(FILE *file) {
    int c = getc(file);
    if (c != '\r')
        return c;
    c = getc(file);
    if (c != '\n')
        ungetc(c, file);
    return '\n';
}

/*
 * Reads up to the end of the line, and keeps its words with one space between them. A comment
 * starts with # or ; at the start of a word.
 */
static bool read_words(struct parse *parse, char *text, size_t size) {
    size_t length = 0;
    bool in_word = false;
    bool in_comment = false;
    bool after_nul = false;
    for (int c; (c = read_character(parse->file)) != '\n' && c != EOF;) {
        in_comment |= !in_word && (c == '#' || c == ';');
        after_nul |= c == '\0';
        if (in_comment || isspace(c) || c == '\0') {
            in_word = false;
            continue;
        }
        if (after_nul)
            return fail(&parse->error, BSK_INVALID, "it holds a NUL byte; save the file as UTF-8");
        if (length + !in_word + 2 >= size)
            return fail(&parse->error, BSK_INVALID,
                        "it is over %zu bytes long, not counting any comment", size - 2);
        if (length && !in_word)
            text[length++] = ' ';
        text[length++] = (char)c;
        in_word = parse->line > 1 || length != strlen(BOM) || memcmp(text, BOM, length) != 0;
        length = in_word ? length : 0;
    }
    text[length] = '\0';
    return true;
}

/*
 * inih's reader. Builds of inih differ on indents, comments and long lines, so it sees none of
 * them, and nothing after a line that was refused.
 */
static char *read_line(char *text, int size, void *context) {
    struct parse *parse = context;
    if (parse->error.code || feof(parse->file) || ferror(parse->file))
        return NULL;
    parse->line++;
    if (!read_words(parse, text, (size_t)size))
        return NULL;
    const char *bracket = *text == '[' ? strchr(text, ']') : NULL;
    if (bracket && bracket[1] && bracket[1] != '#' && bracket[1] != ';')
        log_warning("%s, line %d: the text after ] has no effect; give it a line of its own",
                    parse->path, parse->line);
    return text;
}

static int on_setting(void *context, const char *section, const char *key, const char *value) {
    struct parse *parse = context;
    if (apply(parse->config, section, key, value, &parse->error))
        return true;
    if (strstr(key, NO_BREAK_SPACE) || strstr(value, NO_BREAK_SPACE))
        error_prefix(&parse->error, "it holds a no-break space, which is not a blank");
    return false;
}

static bool read_file(const char *path, struct config *config, struct error *error) {
    struct parse parse = {config, path, fopen(path, "re")};
    if (!parse.file)
        return fail_errno(error, "cannot read %s", path);
    int wrong_line = ini_parse_stream(read_line, &parse, on_setting, &parse);
    bool read =
        (wrong_line >= 0 && !ferror(parse.file)) || fail_errno(error, "cannot read %s", path);
    fclose(parse.file);
    if (!read)
        return false;
    if (wrong_line && (wrong_line < parse.line || !parse.error.code))
        return fail(error, BSK_INVALID, "%s, line %d: expected [section] or key = value", path,
                    wrong_line);
    return !parse.error.code ||
           fail(error, BSK_INVALID, "%s, line %d: %s", path, parse.line, parse.error.text);
}

bool config_load(const char *path, struct config *config, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        *field(config, &settings[i]) = settings[i].key.fallback;
    for (int right = 0; right < RIGHT_COUNT; right++)
        config->rights[right] = rights[right].fallback;
    config->user_count = 0;
    config->rights[QUOTA_HOST_MEMORY] = (uint64_t)(sysconf(_SC_PHYS_PAGES) * getpagesize() / 2);
    return !path || read_file(path, config, error);
}

void config_rights(const struct config *config, uid_t uid, uint64_t theirs[RIGHT_COUNT]) {
    memcpy(theirs, config->rights, sizeof config->rights);
    theirs[RIGHT_ADMINISTRATOR] = uid == 0 || uid == geteuid();
    for (const struct config_user *user = config->users; user < config->users + config->user_count;
         user++)
        for (int right = 0; right < RIGHT_COUNT; right++)
            if (user->uid == uid && user->given[right])
                theirs[right] = user->rights[right];
}
