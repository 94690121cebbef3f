#include "client/bskctl/tune/cache.h"

#include "client/bskctl/print.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Before anything is measured, so that a file that was named by mistake can still be saved. */
static void warn_if_damaged(const char *path) {
    json_error_t problem;
    json_t *entries = json_load_file(path, 0, &problem);
    if (entries ? !json_is_object(entries) : problem.line > 0)
        print_note("bskctl: %s is not a tuning cache (line %d: %s), so it will be replaced", path,
                   entries ? 1 : problem.line, entries ? "'{' expected" : problem.text);
    json_decref(entries);
}

bool cache_locate(const char *path, struct cache *cache, struct error *error) {
    const char *caches = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    bool has_caches = caches && *caches;
    if (!path && !has_caches && !home)
        return fail(error, BSK_INVALID,
                    "neither HOME nor XDG_CACHE_HOME is set; give --cache FILE");
    int length = path ? snprintf(cache->path, PATH_MAX, "%s", path)
                      : snprintf(cache->path, PATH_MAX, "%s%s/bsk/tuning.json",
                                 has_caches ? caches : home, has_caches ? "" : "/.cache");
    if (length >= PATH_MAX)
        return fail(error, BSK_INVALID, "the cache's path is too long");
    warn_if_damaged(cache->path);
    return true;
}

static json_t *read_entries(const struct cache *cache) {
    json_t *entries = json_load_file(cache->path, 0, NULL);
    if (json_is_object(entries))
        return entries;
    json_decref(entries);
    return json_object();
}

static bool is_choice(const struct choices *choices, const char *name) {
    bool known = name && !*name;
    for (size_t i = 0; name && i < choices->candidate_count; i++)
        known |= !strcmp(name, choices->candidates[i]);
    return known;
}

bool cache_recall(const struct cache *cache, const char *key, struct choices *choices) {
    json_t *entries = read_entries(cache);
    const json_t *entry = json_object_get(entries, key);
    bool whole = json_array_size(entry) == choices->class_count;
    for (size_t i = 0; i < choices->class_count; i++)
        whole &= is_choice(choices, json_string_value(json_array_get(entry, i)));
    for (size_t i = 0; whole && i < choices->class_count; i++)
        snprintf(choices->chosen[i], CHOICE_BYTES, "%s",
                 json_string_value(json_array_get(entry, i)));
    if (entry && !whole)
        print_note("bskctl: %s does not name this daemon's kernels for \"%s\", so they are "
                   "measured again",
                   cache->path, key);
    json_decref(entries);
    return whole;
}

/* What fails here shows when the file is made. */
static void make_folders(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
}

bool cache_keep(const struct cache *cache, const char *key, const struct choices *choices,
                struct error *error) {
    char draft[PATH_MAX + 8];
    json_t *entries = read_entries(cache);
    json_t *entry = json_array();
    for (size_t i = 0; i < choices->class_count; i++)
        json_array_append_new(entry, json_string(choices->chosen[i]));
    json_object_set_new(entries, key, entry);
    snprintf(draft, sizeof draft, "%s.XXXXXX", cache->path);
    make_folders(draft);
    int fd = mkstemp(draft);
    bool ok =
        (fd >= 0 && !json_dumpfd(entries, fd, JSON_INDENT(2)) && !rename(draft, cache->path)) ||
        fail_errno(error, "cannot write %s", cache->path);
    if (fd >= 0)
        close(fd);
    if (fd >= 0 && !ok)
        unlink(draft);
    json_decref(entries);
    return ok;
}
